"""DuckDB clients without cfsql return the same rows as the Python API."""

import json
import subprocess
from functools import cache

import pytest

import cfsql
from cfsql.algorithms import ALGORITHMS
from tests.support import fetch_column, make_catalog, make_clustered_ratings, make_repeated_ratings

pytestmark = pytest.mark.slow

# The caller's own tables and CTEs have the names that an unqualified reference would resolve to.
SETUP = """
    CREATE TABLE items AS SELECT range AS item_id, range % 2 = 0 AS n FROM range(1, 30);
    CREATE TABLE users AS FROM (VALUES (1, [3, 6, 9, 12]), (2, NULL), (999, [4])) AS t (user_id, among);
    CREATE TABLE ratings AS FROM (VALUES (1, 2, 'x'), (999, 2, 'y'), (3, 4, 'z')) AS t (user_id, item_id, note);
"""
# Together these run all of an algorithm's SQL, in each macro and view that contains it.
ALGORITHM_QUERIES = [
    "FROM movies.recommend(1)",
    "FROM movies.recommend(1, recent := [2, 777, 5])",
    "WITH visits AS (SELECT user_id, among AS recent FROM users) FROM movies.recommend_for('visits', 3)",
    "FROM movies.recommend_given((SELECT list(item_id ORDER BY note) FROM ratings), ratings := [5, 5, 1])",
    "SELECT movies.predict(1, 2) AS one, movies.predict(999, 999) AS other",
    "FROM movies.predict_for('ratings')",
    "FROM movies.similar_items(3, among := (SELECT list(item_id) FROM items))",
    "FROM movies.similar_items(41, 3)",
    "FROM movies.similar_users(3, n := 4)",
    "FROM movies.reasons(3, 9)",
    "FROM movies.reasons(NULL, 9, recent := [3, 6])",
    "FROM movies.recommend_given([3, 6], diversity := 0.7)",
    "FROM movies.similar_items_for('ratings', 3, cap_by := 'genre')",
    "FROM movies.reasons_for('ratings', 2)",
    "FROM movies.audience(3, 5)",
    "FROM movies.explain_score(1, 4, recent := [2])",
    "FROM movies.recommendations WHERE user_id = 4 ORDER BY rank",
    "FROM movies.similarities WHERE item_id = 4 ORDER BY rank",
]
# These vary only what all algorithms share, so they run on the default algorithm.
SHARED_QUERIES = [
    "FROM movies.recommend('nobody', n := 3)",
    "FROM movies.recommend(2, 5, among := (SELECT list(item_id) FROM items WHERE n), excluding := [2, NULL])",
    "FROM movies.recommend((SELECT min(user_id) FROM users), pinned := [8, 5], seen := 'include')",
    "FROM movies.recommend(1, seen := 'only')",
    "FROM movies.recommend(1, among := (SELECT list(item_id) FROM items WHERE false))",
    "FROM movies.recommend(NULL, 3, recent := (SELECT list(item_id ORDER BY note) FROM ratings))",
    "FROM movies.recommend(1, recent := [2, 2], seen := 'only')",
    "FROM movies.recommend(1, recent := [])",
    "FROM movies.recommend_for('users', n := 3)",
    "WITH items AS (SELECT user_id FROM ratings) FROM movies.recommend_for('items', 2, pinned := [7])",
    "SELECT r.* FROM users, movies.recommend(users.user_id, 2) AS r ORDER BY 1, rank",
    "FROM movies.recommend_given([3, 6], n := 4)",
    "SELECT movies.predict(user_id, item_id) AS predicted FROM ratings ORDER BY note",
    "FROM movies.recommend(1, 4, excluding := [4, 7])",
    "WITH margins AS (SELECT item_id, item_id / 9 AS boost FROM items) FROM movies.recommend(1, boost := 'margins', cap_by := 'genre', cap := 3)",
    "WITH requests AS (SELECT user_id, among AS pinned FROM users) FROM movies.recommend_for('requests', 4, cap_by := 'year', diversity := 0.5)",
    "FROM movies.rank_items(1, [777, 4, 5, NULL, 4], recent := [2])",
    "FROM movies.recommend(1, promote := (SELECT list(item_id) FROM items WHERE item_id % 9 = 0), promote_fraction := 0.3, pinned := [2])",
    "FROM movies.recommend_for('ratings', 6, promote := [5, 11], cap_by := 'genre', cap := 2, diversity := 0.5)",
    "WITH margins AS (SELECT user_id, item_id, 9 AS boost FROM ratings) FROM movies.recommend_for('ratings', 4, boost := 'margins')",
    "WITH pages AS (SELECT user_id AS item_id, among FROM users) FROM movies.similar_items_for('pages', 3)",
    "FROM movies.trending(3, cap_by := 'genre')",
    "FROM movies.ratings ORDER BY ALL LIMIT 5",
    "FROM movies.users ORDER BY ALL LIMIT 5",
    "FROM movies.items ORDER BY ALL LIMIT 5",
    "FROM movies.info",
    "FROM movies.trending(days := 99)",
    "FROM movies.trending(rising := true)",
]


@pytest.fixture(scope="module")
def get_reference(tmp_path_factory):
    """Maps an algorithm to a directory with its model and cfsql's results, and to the queries."""

    @cache
    def build_reference(algorithm):
        directory = tmp_path_factory.mktemp("stock")
        rows = (
            make_repeated_ratings()
            if algorithm in ("auto", "sequence")
            else make_clustered_ratings()
        )
        options = {"algorithm": algorithm, "items": make_catalog(range(1, 43))}
        with cfsql.train(None, rows, path=directory / "movies.duckdb", **options) as model:
            views = model.con.sql(
                "SELECT view_name FROM duckdb_views() WHERE database_name = 'movies'"
            )
            algorithm_views = {"user_factors", "item_factors", "neighbors"} & {
                *fetch_column(views, "view_name")
            }
            queries = ALGORITHM_QUERIES + (SHARED_QUERIES if algorithm == "auto" else [])
            queries += [
                f"FROM movies.{view} ORDER BY ALL LIMIT 3" for view in sorted(algorithm_views)
            ]
            model.con.execute(build_export_script(queries, directory))
            assert json.loads((directory / "0.json").read_text()) == model.recommend(1).to_dicts()
        return directory, queries

    return build_reference


def build_export_script(queries, directory):
    copies = (
        f"COPY ({query}) TO '{directory}/{n}.json' (ARRAY true);" for n, query in enumerate(queries)
    )
    return SETUP + "\n".join(copies)


def read_approximate_json(path):
    return json.loads(
        path.read_text(), parse_float=lambda text: pytest.approx(float(text), abs=1e-5)
    )


# The duckdb program and the latest Node.js client have the engine that cfsql has.
# bpmf stores the SQL that als stores.
@pytest.mark.parametrize(
    ("client", "algorithm"),
    [
        ("duckdb_cli", "auto"),
        ("node_duckdb", "auto"),
        *(("old_duckdb", name) for name in ALGORITHMS if name != "bpmf"),
    ],
)
def test_every_call_returns_the_same_rows(get_reference, client, algorithm, request, tmp_path):
    directory, queries = get_reference(algorithm)
    program = request.getfixturevalue(client)
    command = [program, "-bail"] if client == "duckdb_cli" else program
    text = f"ATTACH '{directory}/movies.duckdb' (READ_ONLY);" + build_export_script(
        queries, tmp_path
    )
    # Nested CTEs can take the oldest DuckDB minutes to plan.
    process = subprocess.run(command, input=text, text=True, capture_output=True, timeout=60)
    assert process.returncode == 0, process.stderr
    for index, query in enumerate(queries):
        actual = json.loads((tmp_path / f"{index}.json").read_text())
        assert actual == read_approximate_json(directory / f"{index}.json"), query


def test_old_client_is_minimum_documented_version(old_duckdb):
    output = subprocess.check_output(old_duckdb, input="SELECT version() AS version", text=True)
    assert json.loads(output) == [{"version": "v1.4.2"}]
