"""Relevant pairs and nDCG."""

import math

import pytest

from cfsql.holdout.metrics import (
    compute_mean_ndcg,
    find_relevance_threshold,
    render_relevant_pairs,
    render_test_pairs,
)


@pytest.mark.parametrize(
    ("scale", "expected"),
    [([1, 3, 5], 4), ([0, 10], 7.5), ([-10, 10], 5), ([0, 1], 0.75), ([5], 4)],
)
def test_threshold_is_the_top_quarter_of_any_scale(workspace, scale, expected):
    ratings = f"SELECT unnest({scale})::DOUBLE AS rating"
    assert find_relevance_threshold(workspace, ratings) == expected


@pytest.mark.parametrize(
    ("seen", "expected"), [("exclude", "bc"), ("include", "abc"), ("only", "a")]
)
def test_seen_and_the_threshold_decide_relevance(workspace, seen, expected):
    test_pairs = "SELECT 1 AS user_id, unnest(['a', 'b', 'c', 'd']) AS item_id, unnest([5, 5, 4, 3]) AS rating"
    histories = "SELECT 1 AS user_id, unnest(['a', 'b']) AS item_id, unnest([true, false]) AS seen"
    relevant = workspace.con.sql(render_relevant_pairs(test_pairs, 4, histories, seen))
    assert sorted(row["item_id"] for row in relevant.to_dicts()) == list(expected)


def test_returned_purchase_is_not_a_test_pair(workspace):
    workspace.create_table_as(
        "events",
        "SELECT 1 AS user_id, unnest(['a', 'a', 'b', 'b']) AS item_id, unnest([2, -2, 1, 1]) AS rating,"
        " NULL::TIMESTAMP AS timestamp, 0 AS step, 0 AS position",
    )
    workspace.create_view(
        "interactions", "training/ratings/interactions.sql#untyped", explicit=False
    )
    pairs = workspace.con.sql(render_test_pairs("interactions", explicit=False))
    assert pairs.select("item_id, rating").fetchall() == [("b", 2)]


def test_mean_ndcg_matches_the_formula(workspace):
    lists = "FROM (VALUES (1, 7, 2), (1, 8, 3), (3, 7, 1)) AS t (user_key, item_key, rank)"
    relevant = "FROM (VALUES (1, 7), (1, 8), (1, 9), (2, 7)) AS t (user_key, item_key)"
    second_rank_gain = 1 / math.log2(3)
    expected = second_rank_gain / (1 + second_rank_gain) / 2
    assert compute_mean_ndcg(workspace, lists, relevant, k=2) == pytest.approx(expected)
