"""The metrics, against values computed by hand and by scikit-learn and SciPy."""

import math
import random

import duckdb
import numpy as np
import pytest
from pytest import approx
from scipy import stats
from sklearn import metrics

import cfsql

LIST_COLUMNS = ("user_id", "item_id", "rank")


# For each user: the list as (item, rank), and the test rows as (item, rating, day).
ALL_LIKED = [(item, 5, 0) for item in "abcd"]
USERS = {
    "first": ([("a", 1), ("b", 2)], [("a", 5, 0)]),
    "short list": ([("a", 1)], [("a", 5, 0), ("b", 5, 0)]),
    "no list": ([], [("a", 5, 0)]),
    "repeated item": ([("a", 1), ("a", 2), ("a", 3)], ALL_LIKED),
    "tied ranks": ([(item, 1) for item in "abcd"], ALL_LIKED),
    "gap": ([("a", 3), ("b", 4)], ALL_LIKED),
    "changed rating": ([("a", 1)], [("a", 5, 1), ("a", 1, 2), ("b", 5, 1)]),
}


@pytest.fixture(scope="module")
def evaluation(make_table):
    lists = [(user, *row) for user, (rows, _) in USERS.items() for row in rows]
    test = [(user, *row) for user, (_, rows) in USERS.items() for row in rows]
    zero_based = [("gap", "x", 0), ("gap", "a", 1)]
    sources = {"one": make_table(lists, LIST_COLUMNS), "zero": make_table(zero_based, LIST_COLUMNS)}
    return cfsql.evaluate(None, make_table(test), lists=sources, k=3)


def get_user_scores(evaluation, user, lists="one"):
    (row,) = evaluation.users.filter(
        f"algorithm = 'lists:{lists}' AND user_id = '{user}'"
    ).to_dicts()
    return row


def test_single_relevant_item_at_rank_one_has_perfect_ndcg(evaluation):
    row = get_user_scores(evaluation, "first")
    assert (row["precision"], row["recall"], row["ndcg"]) == approx((1 / 3, 1, 1))
    assert row["average_precision"] == 1


def test_short_list_is_normalized_by_the_full_ideal_gain(evaluation):
    assert get_user_scores(evaluation, "short list")["ndcg"] == approx(0.613, abs=5e-4)


def test_empty_list_scores_zero_and_counts_in_the_means(evaluation):
    row, summary = get_user_scores(evaluation, "no list"), evaluation.summary.to_dicts()[0]
    assert (row["ndcg"], row["recall"]) == (0, 0)
    assert (summary["users"], summary["hit_rate"]) == approx((7, 5 / 7))


@pytest.mark.parametrize(
    ("user", "lists", "ranks"),
    [
        ("gap", "zero", [2]),
        ("repeated item", "one", [1]),
        ("tied ranks", "one", [1, 2, 3]),
        ("gap", "one", [3]),
    ],
)
def test_irregular_ranks_gain_nothing(evaluation, user, lists, ranks):
    gain = sum(1 / math.log2(rank + 1) for rank in ranks)
    expected = gain / (1 + 1 / math.log2(3) + 0.5)
    assert get_user_scores(evaluation, user, lists)["ndcg"] == approx(expected)


def test_latest_test_rating_decides_relevance(evaluation):
    row = get_user_scores(evaluation, "changed rating")
    assert (row["relevant"], row["recall"], evaluation.liked) == (1, 0, 4)
    assert "rated 4 or more" in evaluation.method


@pytest.mark.parametrize(("rank", "expected"), [("'first'", "first"), (0.5, "0.5"), ("NULL", "")])
def test_invalid_rank_is_detected(workspace, rank, expected):
    tables = {"lists": f"SELECT {rank} AS raw_rank"}
    path = "evaluation/baselines/external_lists.sql#invalid_rank"
    assert workspace.fetch_row(path, tables=tables) == {"rank": expected}


def test_invalid_rank_error_names_the_value(make_table):
    with pytest.raises(cfsql.CfsqlError, match="the rank '-1'"):
        cfsql.evaluate(
            None, make_table([("u", "a", 5)]), lists=make_table([("u", "a", -1)], LIST_COLUMNS)
        )


@pytest.mark.slow
def test_coverage_and_popularity_bias_match_their_formulas(make_table):
    train = [("u", "z", 5), *((user, "a", 5) for user in "vwx"), ("v", "b", 5), ("v", "c", 5)]
    lists = make_table([("u", "a", 1), ("u", "b", 2)], LIST_COLUMNS)
    evaluation = cfsql.evaluate(
        None, make_table([("u", "c", 5)]), lists=lists, train=make_table(train)
    )
    row = evaluation.summary.to_dicts()[0]
    assert (row["coverage"], row["popularity_bias"]) == (2 / 4, (3 + 1) / 2 / 1)


def assert_metrics_match_scikit_learn(evaluation, lists, relevant, items, k=10):
    user_scores = {
        row["user_id"]: row for row in evaluation.users.to_dicts() if row["algorithm"] == "als"
    }
    column_by_item = {item: column for column, item in enumerate(items)}
    for user, relevant_items in relevant.items():
        truth, scores = np.isin(items, relevant_items), np.zeros(len(items))
        scores[[column_by_item[item] for item in lists[user]]] = np.arange(k, 0, -1)
        recall = metrics.recall_score(truth, scores > 0)
        # scikit-learn adds a final threshold at which all unlisted items tie.
        unlisted_term = (1 - recall) * truth.mean()
        expected = {
            "ndcg": metrics.ndcg_score([truth], [scores], k=k),
            "precision": metrics.precision_score(truth, scores > 0),
            "recall": recall,
            "average_precision": metrics.average_precision_score(truth, scores) - unlisted_term,
        }
        assert {name: user_scores[user][name] for name in expected} == approx(expected, abs=1e-12)
    row = evaluation.summary.to_dicts()[0]
    for mean, column in {"ndcg": "ndcg", "recall": "recall", "map": "average_precision"}.items():
        assert row[mean] == approx(np.mean([user_scores[user][column] for user in relevant]))


@pytest.mark.slow
def test_list_metrics_agree_with_scikit_learn(make_table, clustered_rows):
    test = duckdb.connect().from_arrow(make_table(clustered_rows[::5]))
    train = make_table([row for row in clustered_rows if row not in clustered_rows[::5]])
    options = {"algorithm": "als", "objective": "ranking", "factors": 8, "regularization": 5}
    model = cfsql.train(duckdb.connect(), train, **options)
    lists = dict(model.recommend_all().aggregate("user_id, list(item_id ORDER BY rank)").fetchall())
    relevant = dict(test.filter("rating >= 4").aggregate("user_id, list(item_id)").fetchall())
    items = sorted({item for each in (*lists.values(), *relevant.values()) for item in each})
    assert_metrics_match_scikit_learn(cfsql.evaluate(model, test), lists, relevant, items)


@pytest.mark.slow
def test_lift_interval_ends_where_a_paired_t_test_rejects(make_table):
    rng = random.Random(1)
    train = [(user, 100 + user) for user in range(40)] + [(99, item) for item in range(10)] * 2
    train += [(98, item) for item in range(10)]
    test = [(user, item) for user in range(40) for item in rng.sample(range(25), 4)]
    lists = [(u, i, r) for u in range(40) for r, i in enumerate(rng.sample(range(25), 7), 1)]
    evaluation = cfsql.evaluate(
        None, make_table(test), lists=make_table(lists, LIST_COLUMNS), train=make_table(train)
    )
    rows = evaluation.users.to_dicts()
    a, b = (
        np.array([r["ndcg"] for r in rows if r["algorithm"] == n]) for n in ("lists", "popular")
    )
    (lift,) = evaluation.lifts.to_dicts()
    assert lift["lift"] == approx(a.mean() / b.mean() - 1, abs=1e-6)
    assert lift["low"] < lift["lift"] < lift["high"]
    for end in (lift["low"], lift["high"]):
        assert stats.ttest_rel(a, (1 + end) * b).pvalue == approx(0.05, abs=1e-4)
    assert lift["differs"] == (stats.ttest_rel(a, b).pvalue < 0.05)


@pytest.mark.parametrize(("name", "ndcg"), [("ml-100k", 0.2446), ("lastfm", 0.0662)])
@pytest.mark.slow
def test_popularity_lists_match_the_reference_ndcg(real_data, name, ndcg):
    train, test = (
        str(real_data / "splits" / name / f"{part}.parquet") for part in ("train", "test")
    )
    lists = duckdb.connect().sql(
        """
        WITH train AS (FROM read_parquet($train)),
        chart AS (SELECT item_id, row_number() OVER (ORDER BY count(*) DESC, item_id) AS popularity_rank
                  FROM train GROUP BY item_id)
        SELECT user_id, item_id, row_number() OVER (PARTITION BY user_id ORDER BY popularity_rank) AS rank
        FROM (SELECT user_id, count(*) AS seen FROM train GROUP BY user_id)
        JOIN chart ON popularity_rank <= seen + 10 ANTI JOIN train USING (user_id, item_id)
        QUALIFY rank <= 10
        """,
        params={"train": train},
    )
    evaluation = cfsql.evaluate(None, test, lists=lists.to_arrow_table(), train=train)
    actual, baseline = (row["known_user_ndcg"] for row in evaluation.summary.to_dicts()[:2])
    assert actual == approx(ndcg, abs=6e-4)  # ties fall either way
    assert actual == approx(baseline)
