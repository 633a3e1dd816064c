"""Scoring a trained model: baselines, unknown users, ID types and the command."""

import duckdb
import pyarrow.csv
import pytest
from pytest import approx

import cfsql

pytestmark = pytest.mark.slow

TRAIN = [(1, 10, 5), (1, 11, 3), (2, 10, 4), (2, 12, 2), (3, 10, 1), (3, 12, 3)]


@pytest.fixture
def train_model(make_table, tmp_path):
    def train(rows=TRAIN, algorithm="item-knn", **options):
        path = tmp_path / "m.duckdb"
        cfsql.train(None, make_table(rows), path=path, algorithm=algorithm, **options).close()
        return path

    return train


@pytest.fixture(scope="module")
def model_path(make_table, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "m.duckdb"
    cfsql.train(None, make_table(TRAIN), path=path, algorithm="item-knn").close()
    return path


def index_summary(evaluation):
    return {row["algorithm"]: row for row in evaluation.summary.to_dicts()}


def test_summary_lists_the_model_first_and_uses_the_training_mean(model_path, make_table):
    evaluation = cfsql.evaluate(model_path, make_table([(1, 12, 5), (2, 11, 2)]))
    rows = index_summary(evaluation)
    assert "does not differ significantly" in evaluation.verdict
    assert list(rows) == ["item-knn", "popular", "global-mean"]
    assert (rows["global-mean"]["rmse"], rows["global-mean"]["mae"]) == approx((2.5**0.5, 1.5))
    assert rows["global-mean"]["ndcg"] is None


def test_unknown_users_and_items_get_the_fallback_and_are_counted(model_path, make_table):
    path, test = model_path, [(1, 99, 5), (9, 10, 5), (8, 98, 1)]
    row = index_summary(cfsql.evaluate(path, make_table(test)))["item-knn"]
    with cfsql.open_model(path) as model:
        errors = [abs(model.predict(user, item) - rating) for user, item, rating in test]
    assert row["mae"] == approx(sum(errors) / 3)
    assert (row["pairs"], row["unknown_pairs"], row["rating_fallbacks"]) == (3, 3, 1)
    assert (row["users"], row["ndcg"]) == (2, 0.5)
    assert row["known_user_ndcg"] == 0  # the unknown item is a miss
    assert (row["new_users"], row["new_user_ndcg"]) == (1, 1)
    assert row["list_fallbacks"] >= 3 / 4


def test_unconvertible_ids_remain_distinct_users(model_path, make_table):
    test = [("1", "12", 5), ("001", "10", 5), ("ann", "x", 5), ("ann", "y", 5), ("2.0", "11.5", 5)]
    evaluation = cfsql.evaluate(model_path, make_table(test))
    users = {
        row["user_id"]: row for row in evaluation.users.filter("algorithm = 'item-knn'").to_dicts()
    }
    assert {user: (row["known"], row["relevant"], row["hits"]) for user, row in users.items()} == {
        "1": (True, 1, 1),
        "001": (False, 1, 1),
        "ann": (False, 2, 0),
        "2.0": (True, 1, 0),
    }


@pytest.mark.parametrize("cast", ["{}::DOUBLE", "{}::HUGEINT", "md5({}::VARCHAR)::UUID"])
def test_user_id_type_does_not_change_scores(make_table, cast):
    con = duckdb.connect()
    con.from_arrow(make_table(TRAIN)).create("train")
    con.from_arrow(make_table([(1, 12, 5), (9, 11, 5)])).create("test")
    select = f"SELECT {cast.format('user_id')} AS user_id, item_id, rating FROM "
    evaluation = cfsql.evaluate(
        cfsql.train(con, select + "train", algorithm="popular", shortlist=0), select + "test"
    )
    row = evaluation.summary.to_dicts()[0]
    assert (row["known_user_ndcg"], row["users"], row["unknown_pairs"]) == (1, 2, 1)
    assert evaluation.users.types[2] == con.sql(select + "test").types[0]


def test_hits_match_the_lists_of_recommend(train_model, make_table):
    titles = make_table(
        [(10, "red"), (11, "red hat"), (12, "hat"), (13, "hat")], ("item_id", "title")
    )
    timed = [(*row, day) for day, row in enumerate(TRAIN)]
    path = train_model(timed, "auto", items=titles, users=make_table([(4,)], ("user_id",)))
    test = [(1, 12, 5), (2, 11, 5), (3, 13, 5), (4, 10, 5), (9, 12, 5)]
    evaluation = cfsql.evaluate(path, make_table(test), k=2)
    with cfsql.open_model(path) as model:
        hits = [
            (item,) in model.recommend(u, 2).select("item_id").fetchall() for u, item, _ in test
        ]
    assert [row["hits"] for row in evaluation.users.to_dicts()[:5]] == hits


@pytest.mark.parametrize(("seen", "relevant_counts"), [("include", [1, 1, 1]), ("only", [1, 0, 1])])
def test_seen_option_controls_relevance_and_baselines(make_table, seen, relevant_counts):
    train = [(user, "old", 1, 0) for user in range(5)] + [(user, "new", 1, 99) for user in (0, 1)]
    for user in (7, 8, 9):
        train += [(user, "staple", 1, 50), (user, "staple", 1, 51), (user, "old", 1, 52)]
    test = make_table([(7, "old", 1), (8, "new", 1), (9, "staple", 1)])
    options = {
        "lists": make_table([(7, "x", 1)], ("user_id", "item_id", "rank")),
        "feedback": "implicit",
    }
    users = cfsql.evaluate(None, test, train=make_table(train), k=1, seen=seen, **options).users
    assert [row["relevant"] for row in users.to_dicts()[:3]] == relevant_counts
    # So few rows show no trend.
    hits = users.filter("hits > 0").select("algorithm, user_id").fetchall()
    assert sorted(hits) == [("most-bought", 9), ("popular", 7), ("recent-popular", 7)]


def test_metrics_cover_known_and_new_users(make_table):
    train = [(user, "hit") for user in range(8)]
    test = [(user, "niche" if user < 8 else "hit") for user in range(100)]
    lists = make_table([(user, "niche", 1) for user in range(100)], ("user_id", "item_id", "rank"))
    evaluation = cfsql.evaluate(None, make_table(test), lists=lists, train=make_table(train))
    row = index_summary(evaluation)["lists"]
    assert (row["users"], row["new_users"], row["known_user_ndcg"]) == (100, 92, 1)
    assert (row["ndcg"], row["hit_rate"], row["lift"]) == approx((0.08, 0.08, 8 / 92 - 1))
    assert evaluation.verdict.startswith("lists loses to")
    assert "For known users, lists beats" in evaluation.verdict
    assert "For new users, lists loses to" in evaluation.verdict


@pytest.mark.parametrize(
    ("columns", "feedback", "modes"),
    [(4, "explicit", ["exclude"]), (3, "explicit", ["exclude"]), (2, None, ["exclude", "include"])],
)
def test_test_part_that_was_trained_on_raises(
    train_model, make_table, clustered_rows, columns, feedback, modes
):
    rows = [row[:columns] for row in clustered_rows]
    model = train_model(rows, "popular", feedback=feedback)
    for seen in modes:
        with pytest.raises(cfsql.CfsqlError, match="trained on 234 of the 234 test pairs"):
            cfsql.evaluate(model, make_table(rows[::5]), seen=seen)


def test_later_repeats_are_scored_and_trained_pairs_are_skipped(
    train_model, make_table, clustered_rows
):
    model = train_model(clustered_rows, "popular", feedback="implicit")
    repeats = [(user, item, 1, day + 200) for user, item, _, day in clustered_rows[:30]]
    evaluation = cfsql.evaluate(model, make_table(repeats + clustered_rows[30:40]), seen="include")
    assert index_summary(evaluation)["popular"]["pairs"] == 30
    with pytest.raises(cfsql.CfsqlError, match="trained on 234 of the 234 test pairs"):
        cfsql.evaluate(model, make_table(clustered_rows[::5]), seen="only")


def test_implicit_model_has_no_rmse_and_omits_returned_and_excluded_items(train_model, make_table):
    train = [
        (user, item, 1) for item, users in (("a", 3), ("b", 2), ("c", 4)) for user in range(users)
    ]
    model = train_model(
        [*train, (7, "a", 1), (7, "a", -1)], feedback="implicit", exclude_item=["c"]
    )
    rows = index_summary(cfsql.evaluate(model, make_table([(7, "b", 1), (7, "c", 1)]), k=1))
    assert list(rows) == ["item-knn", "popular"]
    assert rows["popular"]["ndcg"] == rows["item-knn"]["ndcg"] == 1
    assert (rows["item-knn"]["rmse"], rows["item-knn"]["pairs"]) == (None, 1)


@pytest.mark.parametrize(("split", "days"), [("last", (1, 2)), ("basket", (1, 1))])
def test_visitors_are_scored_from_their_visible_items(train_model, make_table, split, days):
    model = train_model(
        [(n, f"{part}{n % 5}", 1, 0) for n in range(20) for part in ("lock", "key")]
    )
    test = [
        (f"s{n}", f"{part}{n}", 1, day)
        for n in range(6)
        for part, day in zip(("lock", "key"), days, strict=True)
    ]
    rows = index_summary(cfsql.evaluate(model, make_table(test), split=split, k=1))
    assert (rows["item-knn"]["users"], rows["item-knn"]["new_users"]) == (6, 1)  # no lock5 is known
    assert (rows["item-knn"]["known_user_ndcg"], rows["item-knn"]["pairs"]) == (1, 6)
    with pytest.raises(cfsql.CfsqlError, match=f"split='{split}' finds no"):
        cfsql.evaluate(model, make_table(test[::2]), split=split)


@pytest.mark.parametrize("users", ["md5({}::VARCHAR)::UUID", "DATE '2020-01-01' + {}::INT"])
def test_session_is_passed_in_order_with_an_unused_user_id(make_table, monkeypatch, users):
    monkeypatch.setattr("cfsql.client.model._MAX_SQL_SCORES", 0)  # forces the batch scorer
    con = duckdb.connect()
    walks = [(n, 2 * (n % 4) + step, 1, step) for n in range(16) for step in range(2)]
    con.from_arrow(make_table(walks)).create("walks")
    source = f"SELECT * REPLACE ({users.format('user_id')} AS user_id) FROM walks"
    model = cfsql.train(con, source, algorithm="sequence", user_col="user_id")
    # Each pair of items is clicked in both orders, and the later click decides what follows.
    clicks = [(0, 4, 5), (4, 0, 1), (2, 6, 7), (6, 2, 3)]
    test = [
        (n, item, 1, 9 + day)
        for n, session in enumerate(clicks)
        for day, item in enumerate(session)
    ]
    row = index_summary(cfsql.evaluate(model, make_table(test), split="last", k=1))["sequence"]
    assert (row["users"], row["ndcg"]) == (4, 1)


def test_visitor_dislikes_are_excluded_and_are_not_recent_items(train_model, make_table):
    pairs = [("a", "b")] * 9 + [("a", "c")] * 5 + [("b", "d")] * 30
    train = [(n, item, 5, day) for n, pair in enumerate(pairs) for day, item in enumerate(pair)]
    model = train_model([*train, (0, "e", 1, 0)], "sequence")
    test = [(99, "a", 5, 5), (99, "b", 1, 6), (99, "c", 5, 7)]
    assert (
        index_summary(cfsql.evaluate(model, make_table(test), split="last", k=1))["sequence"][
            "ndcg"
        ]
        == 1
    )


def test_evaluate_does_not_modify_the_callers_connection(make_table):
    con = duckdb.connect()
    con.from_arrow(make_table(TRAIN)).create("test_pairs")
    model = cfsql.train(con, "test_pairs", "m", algorithm="popular")
    con.execute("BEGIN; CREATE TABLE holdout AS SELECT 1 AS user_id, 12 AS item_id, 5 AS rating")
    before = con.sql("SHOW ALL TABLES").fetchall()
    assert index_summary(cfsql.evaluate(model, "holdout"))["popular"]["ndcg"] == 1
    con.execute("COMMIT")
    assert con.sql("SHOW ALL TABLES").fetchall() == before


@pytest.fixture
def input_files(model_path, make_table, tmp_path):
    model_path.copy_into(tmp_path)
    pyarrow.csv.write_csv(make_table(TRAIN), tmp_path / "train.csv")
    pyarrow.csv.write_csv(make_table([(1, 12, 4), (2, 11, 3), (9, 10, 5)]), tmp_path / "test.csv")
    (tmp_path / "lists.csv").write_text("user_id,item_id,rank\n1,12,1\n")


@pytest.mark.parametrize(
    ("arguments", "first_label", "user_count"),
    [
        ("m.duckdb test.csv --liked 3 -k 1", "item-knn", "3"),
        ("--lists lists.csv test.csv --train train.csv", "lists", "2"),
    ],
)
def test_evaluate_command_accepts_a_model_or_lists(
    run_command, input_files, arguments, first_label, user_count
):
    status, rows, stderr = run_command("evaluate", *arguments.split())
    assert (status, rows[0]["algorithm"], rows[0]["users"]) == (0, first_label, user_count)
    assert list(rows[0])[:6] == ["algorithm", "rmse", "mae", "ndcg", "precision", "recall"]
    assert "or more (--liked)" in stderr


def test_model_is_compared_with_each_external_list(run_command, input_files, tmp_path):
    (tmp_path / "test.csv").write_text("user_id,item_id,rating\n1,12,5\n9,11,5\n")
    (tmp_path / "best.csv").write_text("user_id,item_id,rank\n1,12,1\n9,11,1\n")
    lists = ["--lists", "lists.csv", "--lists", "best.csv"]
    _, rows, stderr = run_command("evaluate", "m.duckdb", "test.csv", *lists)
    scores = {row["algorithm"]: float(row["ndcg"]) for row in rows[:3]}
    assert scores == {"item-knn": 0.75, "lists:lists.csv": 0.5, "lists:best.csv": 1}
    for reference in ("the all-time best-sellers", "lists:lists.csv", "lists:best.csv"):
        assert f"item-knn does not differ significantly from {reference}" in stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("test.csv", "Specify a MODEL and a TEST"),
        ("m.duckdb test.csv --train train.csv", "Omit --train"),
        ("m.duckdb test.csv --lists lists.csv -k 0", "ignores --lists"),
        ("--lists test.csv test.csv", "no column rank"),
        ("m.duckdb test.csv --output test.csv", "is an input"),
        ("m.duckdb test.csv --report m.duckdb", "is an input or a database"),
        ("m.duckdb test.csv --report notes.txt", "must end in .html"),
    ],
)
def test_invalid_arguments_print_specific_errors(run_command, input_files, arguments, message):
    status, _, stderr = run_command("evaluate", *arguments.split())
    assert status == 1
    assert message in stderr


def test_textbook_preset_reproduces_the_published_rmse(real_data, run_command):
    directory = real_data / "ml-100k"
    run_command(
        "train",
        directory / "u1.base",
        "m.duckdb",
        "--algorithm",
        "user-knn",
        "--preset",
        "textbook",
    )
    _, rows, _ = run_command("evaluate", "m.duckdb", directory / "u1.test", "-k", 0)
    assert float(rows[0]["rmse"]) == approx(0.9725765287253909, abs=1e-9)
    assert float(rows[-1]["rmse"]) == approx(1.1536759477860323, abs=1e-9)
