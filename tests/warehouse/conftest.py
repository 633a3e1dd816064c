import json
import subprocess

import duckdb
import pytest


def create_shop_database(directory):
    """Create a database of reviews in which item 1 is the most popular, and item 8 the least."""
    path = directory / "shop.duckdb"
    with duckdb.connect(path, config={"storage_compatibility_version": "v1.4.0"}) as con:
        con.execute("""
            CREATE TABLE reviews AS
            SELECT u AS user_id, i AS item_id, 3 + (u + i) % 3 AS rating
            FROM range(1, 9) AS users (u), range(1, 9) AS items (i)
            WHERE i <= u;
            CREATE TABLE products AS
            SELECT i AS item_id, 'Thing ' || i AS title, 10 * i AS price
            FROM range(1, 10) AS items (i)
        """)
    return path


@pytest.fixture
def shop(tmp_path):
    return create_shop_database(tmp_path)


@pytest.fixture
def con(shop):
    with duckdb.connect(shop) as con:
        yield con


@pytest.fixture
def read_connection_state():
    """A function that reads the connection state that cfsql must not change outside `picks`."""

    def read_state(con):
        queries = [
            "SELECT name, value FROM duckdb_settings()",
            "SELECT database_name FROM duckdb_databases()",
            "SELECT name, value FROM duckdb_variables()",
            "SELECT name FROM duckdb_prepared_statements()",
            "SELECT function_name FROM duckdb_functions() WHERE schema_name <> 'picks'",
            "SELECT table_name FROM information_schema.tables WHERE table_schema <> 'picks'",
            "FROM reviews",
        ]
        return [con.sql(f"{query} ORDER BY ALL").fetchall() for query in queries]

    return read_state


@pytest.fixture(
    params=[pytest.param(name, marks=pytest.mark.slow) for name in ("stock CLI", "DuckDB 1.4")]
)
def stock_client(request):
    """A function that runs SQL in a client without cfsql, and returns the last statement's rows."""
    is_cli = request.param == "stock CLI"
    program = request.getfixturevalue("duckdb_cli" if is_cli else "old_duckdb")

    def run_script(database, sql):
        command = [program, "-json", database, sql] if is_cli else [*program, database]
        process = subprocess.run(command, input=sql, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        return [tuple(row.values()) for row in json.loads(process.stdout)]

    return run_script
