"""`update` without a source. Its reference is an update with the old events, which fits again."""

import logging
import lzma
import shutil

import duckdb
import pyarrow
import pytest

import cfsql
from cfsql.algorithms import ALGORITHMS
from tests.support import ROOT, fetch_column, make_catalog, make_repeated_ratings

RATINGS, CATALOG = make_repeated_ratings(), make_catalog(range(1, 41))
# Item 0 sorts before the known IDs, and item 3 changes its genre.
NEW_ITEMS = pyarrow.table(
    {"item_id": [0, 3, 900], "genre": ["comedy", "horror", "drama"], "year": [1990, 2001, 2010]}
)
USERS = pyarrow.table({"user_id": range(1, 64), "team": [f"t{user % 3}" for user in range(1, 64)]})
RELEASED_MODELS = sorted((ROOT / "tests/models").glob("format-*/*.duckdb.xz"))
CALLS = [
    "FROM picks.items ORDER BY item_id",
    "FROM picks.users ORDER BY user_id",
    "FROM picks.ratings ORDER BY user_id, item_id",
    "FROM picks.recommendations ORDER BY user_id, rank",
    "FROM picks.recommend_for('picks.users', 100) ORDER BY user_id, rank",
    "FROM picks.recommend(NULL, 50, recent := [5, 900])",
    "FROM picks.recommend(2, 50, seen := 'include', pinned := [0])",
    "FROM picks.similar_items(900, 50)",
    "FROM picks.similar_items(6, 50)",
    "FROM picks.similar_users(2)",
    "FROM picks.reasons(3, 9)",
    "SELECT picks.predict(user_id, item_id) FROM picks.users, picks.items ORDER BY user_id, item_id",
]


def train(path, algorithm="popular", source=RATINGS, **options):
    options |= {"iterations": 10} if algorithm == "bpmf" else {}
    return cfsql.train(None, source, path=path, algorithm=algorithm, threads=1, **options)


def assert_calls_match(model, reference, calls):
    for call in calls:
        expected = [
            tuple(pytest.approx(x, abs=1e-4) if isinstance(x, float) else x for x in row)
            for row in reference.con.sql(call).fetchall()
        ]
        assert model.con.sql(call).fetchall() == expected, call


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "items"),
    [(name, CATALOG) for name in ALGORITHMS] + [("auto", None), ("hybrid", None)],
)
def test_results_equal_those_of_update_with_no_new_events(tmp_path, monkeypatch, algorithm, items):
    # The reference would quantize its vectors a second time, which reorders near ties.
    monkeypatch.setattr("cfsql.algorithms.factors.fitter.quantize_vectors", lambda vectors: vectors)
    path, copy = tmp_path / "picks.duckdb", tmp_path / "copy.duckdb"
    train(path, algorithm, items=items).close()
    shutil.copy(path, copy)
    assert cfsql.update(path, items=NEW_ITEMS, users=USERS, threads=1) == 0
    cfsql.update(copy, RATINGS, items=NEW_ITEMS, users=USERS, threads=1)
    with cfsql.open_model(path) as model, cfsql.open_model(copy) as reference:
        assert model.manifest.statistics == reference.manifest.statistics
        # The reference samples its rating vectors again.
        assert_calls_match(model, reference, CALLS[:-1] if algorithm == "bpmf" else CALLS)
        assert set(fetch_column(model.recommend(1, among=[0, 900]))) == {0, 900}
        assert fetch_column(model.recommend(1, 3, pinned=[900]))[0] == 900


@pytest.mark.slow
def test_nothing_is_fitted_to_ratings_again(tmp_path, monkeypatch):
    blend = "bpmf,ease,item-knn,user-knn,sequence,popular"
    query = """
        SELECT user_id, item_id, score, picks.predict(user_id, item_id)
        FROM picks.recommend_for('picks.users', 3) ORDER BY user_id, rank
    """
    with train(tmp_path / "picks.duckdb", "hybrid", blend=blend, iterations=10) as model:
        expected = model.con.sql(query).fetchall()
        for member in model.manifest.restore_algorithm().get_members():
            monkeypatch.setattr(type(member), "fit", None)
            monkeypatch.setattr(type(member), "update", None)
        cfsql.update(model, items=NEW_ITEMS, seed=7, threads=1)
        assert model.con.sql(query).fetchall() == [pytest.approx(row) for row in expected]


@pytest.mark.slow
def test_shortlists_in_schema_follow_new_and_changed_items():
    with duckdb.connect(config={"threads": 1}) as con:
        catalog = CATALOG.select(["item_id", "genre"])
        model = cfsql.train(con, RATINGS, "picks", algorithm="content", items=catalog, shortlist=12)
        query = "SELECT item_id FROM picks.recommend(3, 12{})"
        ((moved,), *_) = con.sql(query.format("")).fetchall()
        con.execute(
            "CREATE TABLE news AS FROM"
            f" (VALUES (900, 'drama'), ({moved}, 'western')) AS rows (item_id, genre)"
        )
        cfsql.update(model, items="news")
        stored = con.sql(query.format("")).fetchall()
        assert (900,) in stored  # user 3 likes dramas
        assert (moved,) not in stored
        assert stored == con.sql(query.format(", among := range(1000)")).fetchall()
        assert model.view("items").filter(f"item_id = {moved}").to_dicts()[0]["genre"] == "western"


@pytest.mark.slow
def test_users_alone_get_cold_start_and_erased_users_stay_out(tmp_path):
    with train(tmp_path / "picks.duckdb", "item-knn") as model:
        cfsql.forget(model, [5, 62], threads=1)
        cfsql.update(model, users=USERS, threads=1)
        assert set(fetch_column(model.view("users"), "user_id")) == set(range(1, 64)) - {5, 62}
        (row,) = model.recommend(63, 1).to_dicts()
        assert (row["method"], row["item_id"] % 3) == ("content", 0)
        assert cfsql.update(model, RATINGS, threads=1) == 0


@pytest.mark.slow
def test_user_with_only_returns_becomes_public(tmp_path):
    orders = pyarrow.table(
        {"user_id": [1, 1, 2, 2], "item_id": [1, 2, 1, 1], "quantity": [2, 1, 1, -1]}
    )
    with train(tmp_path / "picks.duckdb", source=orders) as model:
        assert model.info()["users"] == "1"
        cfsql.update(model, users=USERS.slice(1, 1), threads=1)
        assert model.info()["users"] == "2"
        assert fetch_column(model.recommend(2)) == [2]


@pytest.mark.slow
def test_command_adds_version_and_retains_exclusions(cli, tmp_path):
    duckdb.from_arrow(NEW_ITEMS).to_csv("new.csv")
    train(tmp_path / "picks.duckdb", items=CATALOG, exclude_item=["0"], keep=2).close()
    printed = cli("update", "picks.duckdb", "--items", "new.csv")
    assert "+0 users, +1 items" in printed.err
    assert "the new items come last" in printed.err
    with cfsql.open_model("picks.duckdb") as model:
        assert set(fetch_column(model.view("items"))) == {*range(1, 41), 900}
        assert model.info()["version"] == "2"
        assert cfsql.rollback(model) == 1
        assert len(model.view("items").fetchall()) == 40


@pytest.mark.slow
def test_guard_rejects_attributes_that_degrade_lists(tmp_path, caplog):
    ratings, catalog = make_repeated_ratings(300, 60), make_catalog(range(1, 61))
    shuffled = make_catalog(range(1, 61), lambda position: position // 3 % 3)
    with train(tmp_path / "picks.duckdb", "content", ratings, items=catalog) as model:
        with caplog.at_level(logging.WARNING, "cfsql"):
            cfsql.update(model, items=NEW_ITEMS.slice(0, 1), guard=True, threads=1)
        assert model.manifest.guard_score > 0
        assert "come last" not in caplog.text
        with pytest.raises(cfsql.GuardError, match="nDCG@10"):
            cfsql.update(model, items=shuffled, guard=True, threads=1)
        assert model.info()["version"] == "2"


def test_update_without_any_input_is_rejected(cli):
    printed = cli("update", "picks.duckdb", status=1)
    assert "Specify a source of new events, --items or --users" in printed.err


@pytest.mark.slow
@pytest.mark.parametrize("fixture", RELEASED_MODELS, ids=lambda p: f"{p.parent.name}/{p.name}")
def test_released_model_lists_new_item_and_retains_predictions(tmp_path, fixture):
    path = tmp_path / "picks.duckdb"
    path.write_bytes(lzma.decompress(fixture.read_bytes()))
    with cfsql.open_model(path, threads=1) as model:
        calls = [CALLS[2]]
        if model.manifest.algorithm not in ("auto", "hybrid", "content"):
            rated_items = fetch_column(model.con.sql("FROM picks.ratings"))
            calls += [
                f"FROM picks.recommend(2, 3, among := {rated_items})",
                "SELECT picks.predict(range, 4) FROM range(1, 9)",
            ]
        expected = [model.con.sql(call).fetchall() for call in calls]
        cfsql.update(model, items=make_catalog([*range(1, 21), 900]), threads=1)
        for call, rows in zip(calls, expected, strict=True):
            actual = model.con.sql(call).fetchall()
            assert actual == rows or actual == [pytest.approx(row, abs=1e-5) for row in rows], call
        assert model.info()["format_version"] == "3"
        assert fetch_column(model.recommend(2, among=[900])) == [900]
        assert fetch_column(model.similar_items(900))
        scored = model.con.sql("FROM picks.recommend(2, 100, among := range(1000))")
        assert fetch_column(model.recommend(2, 100)) == [row[1] for row in scored.fetchall()]
        batch = {"user_id": [99], "item_id": [900], "rating": [4.0]}
        assert cfsql.update(model, pyarrow.table(batch), threads=1) == 1
