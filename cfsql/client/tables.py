"""Converts and validates a call's table arguments, since a failed query aborts a transaction."""

from collections.abc import Iterable
from typing import Any

import duckdb
lazy import pyarrow

from cfsql.client.connection import lock_foreign_read
from cfsql.db.connection import Connection, Relation, query_relation
from cfsql.db.templates import render_sql
from cfsql.errors import CfsqlError
from cfsql.manifest import Manifest

ITEM_RULE_COLUMNS = {"among", "excluding"}
USER_RULE_COLUMNS = ITEM_RULE_COLUMNS | {"pinned", "recent"}


def is_table(rows: Any) -> bool:
    """Return whether `rows` is a relation, an Arrow table or a data frame."""
    return isinstance(rows, Relation) or hasattr(rows, "columns")  # the latter may run a query


def convert_to_relation(con: Connection, table: Any, primary: Connection | None = None) -> Relation:
    """Return `table`, which is a table name, a relation or a frame, as a relation on `con`.

    If `con` is a cursor of `primary`, a table that only `primary` sees is copied from there.
    """
    con.complete()
    if isinstance(table, str):
        try:
            return con.table(table)
        except (duckdb.CatalogException, duckdb.InvalidInputException) as error:
            if primary is not None and primary is not con:
                with lock_foreign_read():
                    return convert_to_relation(con, convert_to_relation(primary, table))
            raise CfsqlError(
                f"There is no table {table}.\nSpecify a table or a view, or pass a list of IDs."
            ) from error
    if isinstance(table, Relation):
        with lock_foreign_read():
            return table if _is_on_connection(con, table) else con.from_arrow(pyarrow.table(table))
    if hasattr(table, "iloc"):  # pandas may have the IDs in the index, in a column, or in both
        levels = [name for name in table.index.names if name and name not in table.columns]
        table = table.reset_index(levels).reset_index(drop=True)
    return con.from_arrow(pyarrow.table(table))


def _is_on_connection(con: Connection, rows: Relation) -> bool:
    try:
        con.sql("SELECT 1").cross(rows)
    except duckdb.InvalidInputException:  # raised before any query runs, so no transaction aborts
        return False
    return True


def require_columns(macro: str, rows: Relation, columns: Iterable[str]) -> None:
    for column in columns:
        if column not in map(str.lower, rows.columns):
            raise CfsqlError(
                f"{macro} needs a column {column}. Available columns: {', '.join(rows.columns)}.\n"
                f"Rename the one that has those IDs, as with SELECT … AS {column}."
            )


def find_rule_columns(macro: str, rows: Relation, names: set[str]) -> list[str]:
    """Return those of `names` that are columns of `rows`. Raise CfsqlError if one is not a list."""
    types = _get_column_types(rows)
    columns = sorted(names & types.keys())
    for name in columns:
        if not types[name].endswith(("]", '"NULL"')):
            raise CfsqlError(
                f"The column {name} of {macro} takes a list of item ids, not {types[name]}.\n"
                f"Select it as [{name}] AS {name}, or remove it."
            )
    return columns


def _get_column_types(rows: Relation) -> dict[str, str]:
    return {name.lower(): str(dtype) for name, dtype in zip(rows.columns, rows.types, strict=True)}


def validate_user_ids(users: Relation, manifest: Manifest) -> None:
    """Reject distinct IDs that would all become NULL in the model's ID type."""
    id_type = manifest.id_types["user"]
    if id_type in (_get_column_types(users)["user_id"], "VARCHAR"):
        return
    query = render_sql("client/ids.sql#uncastable", manifest.object_names)
    ids = [user_id for (user_id,) in query_relation(users, "cfsql_input_users", query).fetchall()]
    if len(ids) > 1:
        raise CfsqlError(
            f"recommend_for cannot tell user_id {ids[0]!r} from {ids[1]!r}: neither is an id of the"
            f" model's type, {id_type}.\nGive each anonymous user an unused id of that type."
        )
