"""Every algorithm falls back to attributes, and only for users and items without ratings."""

import pytest

import cfsql
from cfsql.algorithms import ALGORITHMS

pytestmark = pytest.mark.slow


def list_cold_start_tables(con):
    query = "SELECT table_name FROM duckdb_tables() WHERE contains(table_name, '_content_')"
    return {
        name.partition("_content_")[2].rpartition("_")[0] for (name,) in con.sql(query).fetchall()
    }


# bpmf makes its lists with als.
@pytest.mark.parametrize("algorithm", [name for name in ALGORITHMS if name != "bpmf"])
def test_attributes_score_unrated_users_and_items(con, algorithm):
    rows = "SELECT *, rating AS step FROM stars" if algorithm == "sequence" else "stars"
    options = {"order_col": "step"} if algorithm == "sequence" else {}
    model = cfsql.train(
        con, rows, "m", items="films", users="people", algorithm=algorithm, **options
    )
    lists = model.recommend_for([13, 14, 15], 3)
    summaries = lists.aggregate("user_id, list(item_id ORDER BY item_id), list(DISTINCT method)")
    young, old, without_attributes = summaries.order("user_id").fetchall()
    assert (young, old) == ((13, [1, 2, 3], ["content"]), (14, [5, 6, 7], ["content"]))
    assert without_attributes[2] == ["popular"]
    assert sorted(row[1] for row in model.recommend(13, 99).fetchall()) == list(range(1, 9))

    assert model.similar_items(4, 1).select("item_id").fetchall() == [(2,)]
    assert model.similar_items(6, among=[4, 8]).select("item_id").fetchall() == [(8,)]
    pairs = model.view("similarities").select("item_id, similar_item_id")
    assert len(pairs) == len(pairs.distinct())


def test_unrated_user_score_is_group_preference_shrunk_to_global(con):
    model = cfsql.train(con, "stars", "m", users="people", algorithm="popular")
    ((weight_sum,),) = con.sql(
        "SELECT sum(greatest(rating - 2, 0)) / 3 FROM stars WHERE item_id = 1"
    ).fetchall()
    expected = 6 / 26 * weight_sum / 6 + 20 / 26 * weight_sum / 12
    assert model.recommend(13, among=[1]).fetchall()[0][3] == pytest.approx(expected, abs=1e-6)


def test_attributes_do_not_change_results_for_rated_entities(con):
    expected = cfsql.train(con, "stars", "expected", algorithm="popular")
    actual = cfsql.train(con, "stars", "m", items="films", users="people", algorithm="popular")
    unrated = [4, 8]
    assert actual.recommend(1, excluding=unrated).fetchall() == expected.recommend(1).fetchall()
    assert (
        actual.similar_items(1, excluding=unrated).fetchall()
        == expected.similar_items(1).fetchall()
    )


def test_cold_start_tables_exist_only_for_unrated_entities(con):
    users, items = "FROM people WHERE user_id <= 12", "FROM films WHERE item_id % 4 <> 0"
    cfsql.train(con, "stars", "m", items=items, users=users, algorithm="popular")
    assert not list_cold_start_tables(con)

    cfsql.train(con, "stars", "m", items="films", users=users, algorithm="popular")
    assert list_cold_start_tables(con) == {"placed_items"}
    query = (
        "SELECT function_name FROM duckdb_functions() WHERE contains(macro_definition, '_content_')"
    )
    names = [name for (name,) in con.sql(query).fetchall()]
    assert "similar_items" in names
    assert not [name for name in names if "recommend" in name or "score_" in name]


def test_update_with_first_ratings_removes_cold_start(con):
    model = cfsql.train(con, "stars", "m", items="films", users="people", algorithm="popular")
    cfsql.update(model, "FROM (VALUES (13, 4, 5), (14, 8, 5)) AS new (user_id, item_id, rating)")
    assert not list_cold_start_tables(con)
    assert model.recommend(13).select("method").distinct().fetchall() == [("popular",)]
