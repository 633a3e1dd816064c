"""Copies tables between workspaces through a DuckDB file.

Unlike Parquet and Arrow, such a file preserves every ID type.
"""

from collections.abc import Iterable
from pathlib import Path

from cfsql.db.templates import TableName, format_literal
from cfsql.db.workspace import Workspace
from cfsql.training.interactions import InteractionMetadata


def list_attribute_tables(metadata: InteractionMetadata) -> list[TableName]:
    """Return the tables that training reads besides the interactions."""
    return [*metadata.attribute_tables.values(), *filter(None, [metadata.item_times])]


def export_tables(workspace: Workspace, tables: Iterable[str], path: Path) -> Path:
    """Copy `tables` to the file `path`, which replaces any earlier one, and return `path`."""
    con = workspace.con
    path.unlink(missing_ok=True)
    con.execute(f"ATTACH {format_literal(path)} AS cfsql_other (RECOVERY_MODE no_wal_writes)")
    for table in tables:
        con.execute(f"CREATE TABLE cfsql_other.{table} AS FROM {table}")
    con.execute("CHECKPOINT cfsql_other; DETACH cfsql_other")
    return path


def import_tables(
    workspace: Workspace, tables: Iterable[str], path: Path, statement: str = "CREATE TABLE {} AS"
) -> None:
    """Run `statement`, with each table's name in place of {}, on its rows in the file `path`."""
    workspace.con.execute(f"ATTACH {format_literal(path)} AS cfsql_other (READ_ONLY)")
    for table in tables:
        workspace.con.execute(f"{statement.format(table)} FROM cfsql_other.{table}")
    workspace.con.execute("DETACH cfsql_other")
