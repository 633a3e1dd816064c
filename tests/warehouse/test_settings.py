"""Query results depend neither on the caller's settings nor on a partly fetched result."""

import duckdb
import pyarrow
import pytest

import cfsql
from tests.support import fetch_column, make_catalog, make_clustered_ratings, parse_ratings

NEW_USER_RATINGS = pyarrow.table({"user_id": [99, 99], "item_id": [3, 6], "rating": [5, 4]})
PAIRS = pyarrow.table({"user_id": [2, 1, 777], "item_id": [5, 9, 1]})


def fetch_query_results(model):
    relations = [
        model.recommend(1, 5, among=range(30), where="year > 1985", pinned=[9, 4]),
        model.recommend_for([2, 1, 777], 3),
        model.recommend_all(2),
        model.recommend_given([3, 1, 6], [5, 1, 4], 5),
        model.predict_for(PAIRS),
        model.similar_items(3, 5),
        model.similar_items(3, 5, among=range(20, 41)),
        model.similar_users(3, 5),
        model.reasons(3, 9),
        model.view("neighbors").order("item_id ASC, rank ASC"),
    ]
    return (
        [rows.fetchall() for rows in relations],
        model.predict(1, 2),
        model.find_unknown_ids("item", [88, 77]),
    )


def run_model_lifecycle(con, path):
    """Train, update, forget, save and reopen a model, and return its query results."""
    options = {"algorithm": "item-knn", "neighbors": 5, "items": make_catalog(range(1, 41))}
    model = cfsql.train(con, make_clustered_ratings(), "picks", **options)
    cfsql.update(model, NEW_USER_RATINGS)
    cfsql.forget(model, [7])
    model.save(path)
    with cfsql.open_model(path) as reopened:
        assert fetch_query_results(reopened) == fetch_query_results(model)
    return fetch_query_results(model)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return run_model_lifecycle(
        duckdb.connect(), tmp_path_factory.mktemp("defaults") / "saved.duckdb"
    )


QUERY_SETTINGS = """
    SET default_order = 'DESC'; SET default_null_order = 'NULLS_FIRST';
    SET default_collation = 'nocase'; SET preserve_insertion_order = false;
    SET integer_division = true
"""


@pytest.mark.slow
def test_connection_settings_do_not_change_results(tmp_path, expected):
    path = tmp_path / "saved.duckdb"
    with duckdb.connect(tmp_path / "shop.duckdb") as con:
        con.execute(f"{QUERY_SETTINGS}; SET enable_external_access = false")
        assert run_model_lifecycle(con, path) == expected
    with duckdb.connect() as con:
        con.execute(QUERY_SETTINGS)
        assert fetch_query_results(cfsql.attach(con, path)) == expected


@pytest.mark.slow
def test_attach_error_names_the_setting_that_forbids_it(con, tmp_path):
    cfsql.train(con, "reviews", path=tmp_path / "m.duckdb", algorithm="popular").close()
    con.execute("SET enable_external_access = false")
    with pytest.raises(cfsql.CfsqlError, match="enable_external_access"):
        cfsql.attach(con, tmp_path / "m.duckdb")


@pytest.mark.slow
def test_case_insensitive_collation_does_not_merge_neighbors(tmp_path):
    rows = parse_ratings("aB: x=5 y=1; Ab: x=5 y=1; a: x=5 y=1; B: x=5 y=1")
    with duckdb.connect() as con:
        model = cfsql.train(con, rows, algorithm="user-knn")
        before = sorted(model.view("neighbors").fetchall())
        con.execute("SET default_collation = 'nocase'")
        assert sorted(model.view("neighbors").fetchall()) == before != []


@pytest.mark.slow
def test_partly_fetched_result_does_not_block_any_call(con, tmp_path):
    model = cfsql.train(con, "reviews", "picks", algorithm="popular")
    for call in (
        lambda: cfsql.train(con, "reviews", path=tmp_path / "m.duckdb", algorithm="popular"),
        lambda: cfsql.attach(con, tmp_path / "m.duckdb"),
        lambda: cfsql.train(con, "reviews", "picks", algorithm="popular"),
        lambda: cfsql.update(model, NEW_USER_RATINGS),
        lambda: cfsql.forget(model, con.sql("SELECT 99")),
        lambda: model.predict(1, 1),
        lambda: fetch_column(model.recommend(1)),
        lambda: fetch_column(model.recommend_for("reviews")),
        lambda: fetch_column(model.recommend_all()),
    ):
        con.execute("FROM reviews").fetchone()
        assert call()
