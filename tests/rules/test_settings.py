"""The caller's settings change no result."""

import duckdb
import pytest

from cfsql.db.templates import format_literal
from tests.rules.conftest import format_text_id, ranking_algorithms
from tests.support import fetch_column

SETTINGS = {
    "default_order": "DESC",
    "default_null_order": "NULLS_FIRST",
    "integer_division": True,
    "default_collation": "nocase",
}
# {1} and {2} differ only in case, as do {3} and {4}, and so on.
QUERIES = [
    "FROM picks.recommend({1}, 40)",
    "FROM picks.recommend('new', 5, among := [{1}, {2}, {3}, {5}], pinned := [{2}], excluding := [{1}])",
    "FROM picks.recommend({1}, seen := 'only')",
    "FROM picks.recommend_for('picks.users', 3, seen := 'include')",
    "FROM picks.recommend_given([{3}, {6}], ratings := [5, 4], n := 40)",
    "FROM picks.predict_for('pairs')",
    "FROM picks.similar_items({3}, 40)",
    "FROM picks.similar_users({3}, 60)",
    "FROM picks.reasons({3}, {6})",
]


def fetch_results(con):
    """Return the rows of each call in their order, and the sorted rows of each view."""
    ids = [format_literal(format_text_id(number)) for number in range(7)]
    calls = {query: con.sql(query.format(*ids)).fetchall() for query in QUERIES}
    views = ("picks.recommendations", "picks.similarities")
    return calls | {view: sorted(con.sql(f"FROM {view}").fetchall()) for view in views}


@pytest.mark.slow
@ranking_algorithms
def test_order_division_and_collation_settings(text_model):
    con = text_model.con.cursor()
    users = [format_text_id(number) for number in range(1, 10)]
    con.execute(
        "CREATE TEMP TABLE pairs AS SELECT unnest(?) AS user_id, unnest(?) AS item_id",
        [users, users[::-1]],
    )
    expected = fetch_results(con)
    try:
        for name, value in SETTINGS.items():
            con.execute(f"SET {name} = '{value}'")
        for query, rows in fetch_results(con).items():
            assert rows == [pytest.approx(row) for row in expected[query]], query
    finally:
        for name in SETTINGS:
            con.execute(f"RESET {name}")


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["auto"], indirect=True)
def test_a_list_joins_a_column_of_another_collation(text_model):
    con, user = text_model.con.cursor(), format_text_id(1)
    con.execute("CREATE TEMP TABLE customers (user_id VARCHAR COLLATE noaccent)")
    con.execute("INSERT INTO customers VALUES (?)", [user])
    joined = con.sql("FROM picks.recommend_for('customers', n := 1) JOIN customers USING (user_id)")
    assert fetch_column(joined, "user_id") == [user]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("recommend(1, among := 'tent')", "takes a list"),
        (
            "recommend(1, excluding := (SELECT item_id FROM picks.items LIMIT 1))",
            r"list\(item_id\)",
        ),
        ("recommend(1, pinned := 3)", "takes a list"),
        ("recommend_for('picks.items')", "needs a column user_id"),
    ],
)
def test_the_error_for_a_wrong_argument_names_the_remedy(als_model, call, message):
    with pytest.raises(duckdb.InvalidInputException, match=message):
        als_model.con.sql(f"FROM picks.{call}").fetchall()
