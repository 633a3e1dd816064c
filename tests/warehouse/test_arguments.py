"""DuckDB substitutes a macro's arguments as text. They must still bind to the caller's names."""

import re
from itertools import permutations

import duckdb
import pytest

import cfsql
from tests.warehouse.trained_shop import connect_trained_shop

INTERNAL_NAMES = [
    "items",
    "users",
    "ratings",
    "rules",
    "scores",
    "seen",
    "requests",
    "lists",
    "eligible",
]


@pytest.fixture
def con(shop, tmp_path_factory):
    with connect_trained_shop(shop, tmp_path_factory) as con:
        yield con


@pytest.fixture(scope="module")
def large_con():
    """3,000 users, each with one distinct item. Item ids descend as user ids ascend."""
    with duckdb.connect() as con:
        source = "SELECT i AS user_id, 3000 - i AS item_id FROM range(3000) AS t (i)"
        cfsql.train(con, source, "picks", algorithm="popular")
        yield con


def fetch_item_ids(con, call):
    return [
        item for (item,) in con.sql(f"SELECT item_id FROM picks.{call} ORDER BY rank").fetchall()
    ]


@pytest.mark.slow
def test_caller_ctes_are_not_shadowed_by_internal_names(con):
    for name in INTERNAL_NAMES:
        rows = con.sql(f"""
            WITH {name} AS (SELECT 2 AS user_id, 5 AS item_id)
            SELECT user_id, item_id
            FROM picks.recommend_for('{name}', among := (SELECT list(item_id) FROM {name}))
        """)
        assert rows.fetchall() == [(2, 5)], name


def test_caller_columns_are_not_shadowed_by_internal_names(con):
    rows = con.sql("""
        SELECT list(best.item_id ORDER BY best.item_id)
        FROM (VALUES (2, 1, [3]), (5, 2, [7])) AS items (user_id, size, item_id),
            picks.recommend(items.user_id, n := size, excluding := items.item_id) AS best
    """)
    assert rows.fetchall() == [([4, 6, 8],)]


LIST_CALLS = [
    "recommend(2, 3, {})",
    "recommend_for('picks.users', 3, {})",
    "recommend_given([3], n := 3, {})",
    "similar_items(2, 3, {})",
    "trending(3, {})",
]


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["among", "excluding"])
def test_each_call_accepts_a_subquery_of_any_other_call(con, rule):
    for outer, inner in permutations(LIST_CALLS, 2):
        subquery = f"SELECT list(item_id) FROM picks.{inner.format('excluding := [1]')}"
        ((item_ids,),) = con.sql(subquery).fetchall()
        nested, literal = (outer.format(f"{rule} := {ids}") for ids in (f"({subquery})", item_ids))
        assert sorted(fetch_item_ids(con, nested)) == sorted(fetch_item_ids(con, literal)), nested


def test_predict_accepts_columns_named_like_model_columns(con):
    by_column = con.sql("SELECT picks.predict(user_id, item_id) FROM reviews ORDER BY ALL")
    by_table = con.sql("SELECT predicted FROM picks.predict_for('reviews') ORDER BY ALL")
    assert by_column.fetchall() == by_table.fetchall()


@pytest.mark.slow
def test_null_disables_a_rule_but_an_empty_subquery_does_not(con, shop, stock_client):
    con.close()
    calls = [
        "among := NULL, excluding := NULL, pinned := NULL",
        "among := (SELECT list(item_id) FROM products WHERE price < 0)",
        "excluding := (SELECT list(item_id) FROM products WHERE price < 0)",
        "excluding := [2, NULL]",
        "n := (SELECT min(price) // 5 FROM products)",
    ]
    counts = [
        f"(SELECT count(*) FROM picks.recommend(1, {c})) AS n{n}" for n, c in enumerate(calls)
    ]
    assert stock_client(shop, f"SELECT {', '.join(counts)}") == [(7, 0, 7, 6, 2)]


@pytest.mark.slow
def test_id_is_cast_without_error_or_rounding(con):
    assert fetch_item_ids(con, "recommend('7')") == fetch_item_ids(con, "recommend(7.0)") == [8]
    assert fetch_item_ids(con, "recommend(7.5, n := 1)") == [1]
    assert fetch_item_ids(con, "recommend('ann', n := 1)") == [1]
    source = "SELECT if(user_id = 1, 'ann', user_id::VARCHAR) AS user_id, item_id FROM reviews"
    cfsql.train(con, source, "picks", algorithm="popular")
    assert fetch_item_ids(con, "recommend(7)") == [8]


@pytest.mark.slow
def test_ties_break_by_id_in_each_list_call(large_con):
    large_con.execute("CREATE TABLE one AS SELECT 5 AS user_id")
    for call in ("recommend(5)", "recommend_for('one')", "recommendations WHERE user_id = 5"):
        assert fetch_item_ids(large_con, call)[:10] == list(range(1, 11))


@pytest.mark.slow
def test_user_filter_on_the_view_computes_only_one_list(large_con):
    query = "EXPLAIN (ANALYZE, FORMAT json) FROM picks.recommendations WHERE user_id = 42"
    plan = large_con.sql(query).fetchall()[0][1]
    row_counts = [
        int(count)
        for count in re.findall(r'"(?:operator_cardinality|intermediate_rows)": (\d+)', plan)
    ]
    assert 100 <= max(row_counts) < 10_000  # every user's list would be 300,000 rows
