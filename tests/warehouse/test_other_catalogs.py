"""A current database that is DuckLake, SQLite or Postgres.

Their extensions have to be downloaded, so two macros simulate what cfsql reads from them: the
database's type, and a transaction id that is an internal error.
"""

import pytest

import cfsql


@pytest.fixture
def lake(con):
    con.execute("""
        CREATE TEMP MACRO duckdb_databases() AS TABLE
        SELECT * REPLACE (if(database_name = 'shop', 'ducklake', type) AS type)
        FROM system.main.duckdb_databases();
        CREATE TEMP MACRO txid_current() AS error('internal')
    """)
    return con


@pytest.mark.slow
def test_catalog_tables_are_a_source_for_a_model_file(lake, tmp_path):
    path = tmp_path / "picks.duckdb"
    cfsql.train(lake, "reviews", path=path, items="products", algorithm="popular").close()
    cfsql.update(path, "SELECT 9 AS user_id, 1 AS item_id, 4 AS rating", con=lake)

    assert len(cfsql.attach(lake, path).view("ratings")) == len(lake.table("reviews")) + 1


def test_model_schema_in_the_catalog_is_rejected_before_the_source_is_read(lake):
    with pytest.raises(cfsql.CfsqlError, match=r"ducklake(?s:.*)path='picks\.duckdb'"):
        cfsql.train(lake, "no_such_table", "picks")
    with pytest.raises(cfsql.CfsqlError, match="path="):
        cfsql.execute(lake, "CREATE MODEL picks AS FROM reviews")
