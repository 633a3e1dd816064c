"""Reads the user data in a model or a store from its raw tables, without cfsql."""

from pathlib import Path

import duckdb

ATTRIBUTES, ID_ONLY = "<attributes>", "<id>"


def read_store_rows(store):
    """Return the (user, item) pairs of the parts, as text.

    A committed part overrides one of the same name.
    """
    paths = {path.name: str(path) for path in store.glob("*.parquet")}
    paths |= {path.name: str(path) for path in store.glob(".committed/*.parquet")}
    with duckdb.connect() as con:
        query = "SELECT user_id::VARCHAR, item_id::VARCHAR FROM read_parquet(?)"
        return set(con.execute(query, [list(paths.values())]).fetchall())


def read_database_rows(con):
    """Return (user, item) pairs from every table with a user_id column, in all builds.

    A table without items gives ATTRIBUTES or ID_ONLY as the item.
    """
    tables = con.sql("""
        SELECT schema_name || '.' || table_name, list_contains(list(column_name), 'item_id')
        FROM duckdb_columns()
        WHERE database_name = current_database() AND starts_with(table_name, 'cfsql_')
        GROUP BY ALL HAVING list_contains(list(column_name), 'user_id')
    """)
    queries = []
    for table, has_items in tables.fetchall():
        marker = ATTRIBUTES if "_user_attributes_" in table else ID_ONLY
        item = "item_id::VARCHAR" if has_items else f"'{marker}'"
        queries.append(f"SELECT user_id::VARCHAR, {item} FROM {table}")
        if "_users_" in table:
            ratings, items = (
                table.replace("_users_", f"_{name}_") for name in ("ratings", "items")
            )
            queries.append(
                f"SELECT user_id::VARCHAR, item_id::VARCHAR FROM {ratings}"
                f" JOIN {table} USING (user_idx) JOIN {items} USING (item_idx)"
            )
    return set(con.sql(" UNION ".join(queries)).fetchall())


def read_file_rows(path, *, with_versions=True):
    """Return the pairs of a model file, and of its retained versions."""
    versions = Path(f"{path}.versions").glob("*/*.duckdb") if with_versions else ()
    rows = set()
    for file in (path, *versions):
        with duckdb.connect() as con:
            con.execute(f"ATTACH '{file}' AS inspected (READ_ONLY); USE inspected")
            rows |= read_database_rows(con)
    return rows


def get_users(rows):
    return {user for user, _ in rows}
