import duckdb
import pytest

from tests.rules.conftest import format_text_id, ranking_algorithms, train_in_schema
from tests.support import fetch_column, make_clustered_ratings, parse_ratings


def make_ratings_with_ids(user_id_sql, item_id_sql):
    rows = duckdb.connect(config={"arrow_lossless_conversion": True}).from_arrow(
        make_clustered_ratings()
    )
    return rows.select(
        f"{user_id_sql} AS user_id, {item_id_sql} AS item_id, rating"
    ).to_arrow_table()


@pytest.mark.parametrize("user", ["7", "'7'", "7.0", "'7.0'", "7e0", "(SELECT 7)", "7::UTINYINT"])
def test_integer_id_argument_can_have_any_type(als_model, user):
    rows = als_model.con.sql(f"FROM picks.recommend({user})").fetchall()
    assert rows == als_model.recommend(7).fetchall()
    assert {(row[0], row[4]) for row in rows} >= {(7, "als")}


@pytest.mark.parametrize("user", ["7.5", "'7.5'", "'seven'", "NULL", "1e30", "uuid()", "'nan'"])
def test_an_id_that_cannot_be_of_the_type_is_unknown_and_null(als_model, user):
    rows = als_model.con.sql(f"FROM picks.recommend({user})").fetchall()
    assert [(row[0], row[4]) for row in rows] == [(None, "popular")] * 10


@pytest.mark.slow
def test_text_ids_stay_as_written_and_match_numbers():
    model = train_in_schema(
        duckdb.connect(), "popular", parse_ratings("7: 007=5 it's=4; 007: 7=5 007=4; x: 7=3")
    )
    assert fetch_column(model.recommend(7)) == fetch_column(model.recommend(7.0)) == ["7"]
    assert fetch_column(model.recommend("007")) == ["it's"]
    assert sorted(fetch_column(model.recommend("new", among=[7, "it's"]))) == ["7", "it's"]


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["als", "content"], indirect=True)
def test_large_and_uuid_ids_stay_distinct_and_retain_their_types(train):
    model = train(
        make_ratings_with_ids("1 + (user_id - 1) * 4294967296", "md5(item_id::VARCHAR)::UUID")
    )
    rows = model.recommend(4294967297)
    assert [str(dtype) for dtype in rows.types[:2]] == ["BIGINT", "UUID"]
    assert fetch_column(rows, "user_id") == [4294967297] * 10
    assert len(model.view("users")) == 60
    (best, second) = fetch_column(model.recommend(1, 2))
    assert fetch_column(model.recommend(1, 1, excluding=[best])) == [second]


@pytest.mark.slow
@ranking_algorithms
def test_row_order_threads_id_type_and_shortlist_size_change_no_list(model, text_model):
    expected = [
        (format_text_id(user), format_text_id(item), *rest)
        for user, item, *rest in model.view("recommendations").order("1, 3").fetchall()
    ]
    assert text_model.view("recommendations").order("1, 3").fetchall() == expected
