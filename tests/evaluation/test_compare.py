"""Splits partition the input, and nothing of the test part reaches training."""

import random
import re

import pyarrow.csv
import pytest
from pytest import approx

import cfsql
from cfsql.algorithms.knn import ItemKnn
from cfsql.algorithms.popular import Popular
from cfsql.db.connection import RuntimeOptions
from cfsql.db.workspace import open_workspace
from cfsql.evaluation.splits import SplitOptions, create_fold_view


@pytest.fixture
def split_into_folds(make_table):
    """Return a function that returns the training rows and the test rows of each fold."""

    def split_rows(rows, seed=0, **options):
        with open_workspace(RuntimeOptions(threads=1, seed=seed)) as workspace:
            events = workspace.con.from_arrow(make_table(rows))
            events.select("*, NULL::BIGINT AS step, 0 AS position").create("events")
            workspace.create_view(
                "interactions", "training/ratings/interactions.sql#untyped", explicit=False
            )
            split = SplitOptions(**options).create_split(workspace, "interactions", "parts")

            def fetch_part(fold, held_out):
                view = create_fold_view(workspace, "part", split.table, fold, held_out=held_out)
                columns = "user_id, item_id, rating, dayofyear(last_at) - 1"
                return sorted(workspace.con.table(view).select(columns).fetchall())

            return [(fetch_part(fold, False), fetch_part(fold, True)) for fold in split.folds]

    return split_rows


@pytest.mark.parametrize("options", [{}, {"split": "random"}, {"split": "last"}, {"folds": 3}])
def test_split_partitions_the_input_independently_of_row_order(
    split_into_folds, clustered_rows, options
):
    folds = split_into_folds(clustered_rows, **options)
    for train, test in folds:
        assert sorted(train + test) == sorted(clustered_rows)
    assert folds == split_into_folds(
        random.Random(0).sample(clustered_rows, len(clustered_rows)), **options
    )


def test_folds_have_equal_sizes_and_hold_out_each_row_once(split_into_folds, clustered_rows):
    tests = [test for _, test in split_into_folds(clustered_rows, folds=5)]
    assert sorted(row for test in tests for row in test) == sorted(clustered_rows)
    assert {len(test) for test in tests} == {len(clustered_rows) // 5}
    assert tests != [test for _, test in split_into_folds(clustered_rows, folds=5, seed=1)]


def test_random_split_puts_all_rows_of_a_pair_in_one_part(split_into_folds, clustered_rows):
    returns = [(user, item, -1, 300) for user, item, _, _ in clustered_rows]
    ((train, test),) = split_into_folds(clustered_rows + returns, split="random", test_share=0.3)
    assert {row[:2] for row in train}.isdisjoint(row[:2] for row in test)
    assert len(test) == 2 * 0.3 * len(clustered_rows)


def test_default_split_holds_out_the_latest_rows(split_into_folds, clustered_rows):
    ((train, test),) = split_into_folds(clustered_rows)
    assert max(row[3] for row in train) < min(row[3] for row in test)
    assert len(test) / len(clustered_rows) == approx(0.2, abs=0.01)
    ((_, test),) = split_into_folds(clustered_rows, test_from="2025-01-11")
    assert test == sorted(row for row in clustered_rows if row[3] >= 10)


def test_last_split_holds_out_an_entire_basket_and_its_returns(split_into_folds):
    earlier = [("u", "a", 1, 1), ("v", "a", 1, 5), ("v", "b", 1, 5)]
    latest = [("u", "b", 1, 2), ("u", "c", -1, 3), ("u", "c", 1, 2)]
    assert split_into_folds(earlier + latest, split="last") == [(earlier, latest)]


def test_last_split_error_names_the_remedy_if_each_user_has_one_time(split_into_folds):
    baskets = [(user, item, 1, user) for user in range(5) for item in range(3)]
    with pytest.raises(cfsql.CfsqlError, match=r"(?s)same time.*order_col=.*split='basket'"):
        split_into_folds(baskets, split="last")


def test_time_split_scores_a_dominant_user_without_moving_the_cutoff(
    split_into_folds, clustered_rows
):
    burst = [(999, item, 1, 300) for item in range(2000)]
    ((train, test),) = split_into_folds(clustered_rows, test_share=0.3)
    assert split_into_folds(clustered_rows + burst, test_share=0.3) == [(train, test + burst)]


@pytest.mark.slow
def test_order_column_without_times_holds_out_each_users_last_click(make_table):
    rows = [(user, (user + step) % 9, step) for user in range(9) for step in range(2 + user % 3)]
    source = make_table(random.Random(0).sample(rows, len(rows)), ("user_id", "item_id", "click"))
    evaluation = cfsql.compare(None, source, algorithm="popular", order_col="click")
    users = evaluation.users.filter("algorithm = 'popular'").select("user_id, trained_on, relevant")
    assert users.fetchall() == [(user, 1 + user % 3, 1) for user in range(9)]


@pytest.mark.parametrize("has_times", [True, False])
@pytest.mark.slow
def test_basket_split_predicts_the_hidden_item_from_the_other_items(
    make_table, monkeypatch, has_times
):
    baskets = [(n, f"{part}{n % 5}", 1, 9) for n in range(100) for part in ("lock", "key")]
    earlier = [(n, "bag", 1, 0) for n in range(100)]
    source = make_table(baskets + earlier if has_times else [row[:3] for row in baskets])
    rating_counts, fit = [], ItemKnn.fit
    monkeypatch.setattr(
        ItemKnn,
        "fit",
        lambda self, context: (
            rating_counts.append(context.statistics.rating_count) or fit(self, context)
        ),
    )
    evaluation = cfsql.compare(None, source, algorithm="item-knn", split="basket", k=1)
    model, popular, *_ = evaluation.summary.to_dicts()
    assert rating_counts == [len(source) - 2 * 20]
    assert (model["users"], model["pairs"], model["ndcg"]) == (20, 20, 1)
    assert popular["ndcg"] < 0.5


@pytest.mark.slow
def test_time_split_hides_later_rows_and_items_from_training(make_table, monkeypatch):
    past = [("u", "a", 2, 0), ("v", "a", 2, 1), ("v", "b", 5, 2)]
    future = [(user, "late", 5, 50) for user in "uvwxyz"] + [("u", "a", 5, 50)]
    catalog = make_table(
        [(item, f"The {item}") for item in ("a", "b", "late")], ("item_id", "title")
    )
    fit_inputs = []

    def record_fit(self, context):
        items = context.workspace.con.sql("SELECT item_id, popularity FROM items ORDER BY 1")
        fit_inputs.append(
            (items.fetchall(), context.statistics.mean_rating, context.statistics.user_count)
        )
        return self

    monkeypatch.setattr(Popular, "fit", record_fit)
    evaluation = cfsql.compare(
        None, make_table(past + future), algorithm="popular", items=catalog, test_from="2025-02-01"
    )
    assert fit_inputs == [([("a", 2), ("b", 1)], 3, 2)]
    rows = {row["algorithm"]: row for row in evaluation.summary.to_dicts()}
    assert rows["global-mean"]["rmse"] == 2
    assert rows["popular"]["ndcg"] == rows["recent-popular"]["ndcg"] == 0


@pytest.mark.slow
def test_compare_equals_train_and_evaluate_on_the_same_split(make_table, clustered_rows, tmp_path):
    options = {"algorithm": "item-knn", "neighbors": 5}
    train, test = (
        [row for row in clustered_rows if (row[3] >= 151) == late] for late in (False, True)
    )
    with cfsql.train(None, make_table(train), path=tmp_path / "m.duckdb", **options) as model:
        expected = cfsql.evaluate(model, make_table(test)).summary.to_dicts()
    evaluation = cfsql.compare(None, make_table(clustered_rows), test_from="2025-06-01", **options)
    assert evaluation.summary.to_dicts() == [approx(row) for row in expected]


@pytest.mark.slow
def test_compare_command_scores_the_default_algorithms(run_command, make_table, clustered_rows):
    pyarrow.csv.write_csv(make_table(clustered_rows), "ratings.csv")
    status, rows, stderr = run_command("compare", "ratings.csv")
    names = ["auto", "als", "ease", "item-knn", "popular", "recent-popular", "global-mean"]
    assert (status, [row["algorithm"] for row in rows]) == (0, names)
    assert all(0 < float(row["lift_low"]) < float(row["lift"]) for row in rows[:4])
    assert "by time" in stderr
    assert re.search("beats the (all-time|recent) best-sellers", stderr)


@pytest.mark.slow
def test_compare_pools_folds_and_routes_each_option_to_its_algorithm(make_table, clustered_rows):
    evaluation = cfsql.compare(
        None,
        make_table(clustered_rows),
        algorithm=["als", "user-knn"],
        folds=2,
        factors=4,
        neighbors=5,
        k=0,
    )
    assert {row["pairs"] for row in evaluation.summary.to_dicts()} == {len(clustered_rows)}
    assert len(evaluation.users.select("algorithm, fold").distinct()) == 2 * len(evaluation.summary)


@pytest.mark.slow
def test_rmse_does_not_depend_on_whether_lists_are_scored(make_table, clustered_rows):
    options = {"algorithm": ["auto", "item-knn"], "regularization": 300}
    with_lists, ratings_only = (
        cfsql.compare(None, make_table(clustered_rows), k=k, **options)
        .summary.select("rmse")
        .fetchall()
        for k in (10, 0)
    )
    assert ratings_only[:2] == [approx(row) for row in with_lists[:2]]


@pytest.mark.slow
def test_parallel_folds_equal_serial_folds(make_table, clustered_rows):
    ratings = make_table([(f"user {user}", *rest) for user, *rest in clustered_rows])
    titles = make_table([(item, f"genre{item % 3}") for item in range(45)], ("item_id", "title"))
    options = {"algorithm": "content", "items": titles, "folds": 3, "memory_limit": "4GB"}
    serial, parallel = (
        cfsql.compare(None, ratings, threads=threads, **options) for threads in (1, 2)
    )
    assert parallel.summary.to_dicts() == [approx(row) for row in serial.summary.to_dicts()]


@pytest.mark.slow
def test_failing_algorithm_is_skipped_unless_named(make_table, clustered_rows, monkeypatch):
    def fail_to_fit(self, context):
        raise cfsql.CfsqlError("Too many items.")

    monkeypatch.setattr("cfsql.algorithms.als.Als.fit", fail_to_fit)
    monkeypatch.setattr("cfsql.algorithms.ease.Ease.fit", fail_to_fit)
    assert (
        cfsql.compare(None, make_table(clustered_rows), k=0).summary.fetchall()[0][0] == "item-knn"
    )
    with pytest.raises(cfsql.CfsqlError, match="Too many items"):
        cfsql.compare(None, make_table(clustered_rows), algorithm=["als", "ease"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "time"}, "needs timestamps"),
        ({"split": "last"}, "needs timestamps"),
        ({"split": "basket", "seen": "only"}, "seen='only' is incompatible with"),
        ({"test_from": "soon"}, "takes a date"),
        ({"split": "time", "folds": 3}, "folds= requires split='random'"),
        ({"test_share": 0.5, "folds": 3}, "Specify only one"),
        ({"folds": 5}, "leaves a part of the 3 rows empty"),
        ({"algorithm": "als", "neighbors": 3}, "neighbors= is not an option of als"),
        ({"algorithm": "alss"}, "Did you mean als"),
        ({"k": 0, "feedback": "implicit"}, "has no RMSE"),
    ],
)
def test_invalid_options_raise_specific_errors(make_table, options, message):
    with pytest.raises(cfsql.CfsqlError, match=message):
        cfsql.compare(None, make_table([(1, 1, 5), (1, 2, 4), (2, 1, 3)]), **options)
