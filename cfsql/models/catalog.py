"""Finds the database objects that belong to a model, and copies a model's tables."""

from dataclasses import dataclass, replace

from cfsql.db.connection import Connection, validate_model_encryption
from cfsql.db.templates import ObjectNames, format_literal, quote_identifier, render_sql
from cfsql.db.workspace import Workspace
from cfsql.manifest import Manifest
from cfsql.serving.interface import install_interface, list_public_objects


@dataclass(frozen=True)
class CatalogEntry:
    schema: str  # empty for a nested schema, which never holds a model
    name: str
    object_type: str  # as in DROP: TABLE, VIEW, MACRO or MACRO TABLE


def list_entries(con: Connection, database: str, *, include_macros: bool) -> list[CatalogEntry]:
    query = render_sql("models/objects.sql", database=database, include_macros=include_macros)
    return [CatalogEntry(*row) for row in con.sql(query).fetchall()]


def filter_model_entries(
    manifest: Manifest, entries: list[CatalogEntry], schema: str
) -> list[CatalogEntry]:
    """Return those of `entries` that belong to the model of `manifest`, which is in `schema`."""
    public_objects, suffix = list_public_objects(manifest), f"_{manifest.build_tag}"
    return [
        entry
        for entry in entries
        if entry.schema.lower() == schema.lower()
        and ((entry.object_type, entry.name) in public_objects or entry.name.endswith(suffix))
    ]


def copy_tables(manifest: Manifest, source: Connection, target: Connection, name: str) -> None:
    """Copy a model's tables from `source` to the database or schema `name` of `target`.

    Rows stream through Arrow, so that neither connection needs access to the other's files.
    """
    for table, definition in _list_table_definitions(source, manifest.object_names):
        rows = source.sql(f"FROM {quote_identifier(manifest.name, table)}")
        # Arrow has no type for a HUGEINT ID; text preserves all its digits.
        casts = [
            f"CAST({quote_identifier(column)} AS VARCHAR) AS {quote_identifier(column)}"
            for column, dtype in zip(rows.columns, rows.types, strict=True)
            if "HUGEINT" in str(dtype)
        ]
        if casts:
            rows = rows.select(f"* REPLACE ({', '.join(casts)})")
        target.execute(f"CREATE TABLE {quote_identifier(name, table)} {definition}")
        target.from_arrow(rows.to_arrow_reader()).insert_into(quote_identifier(name, table))


def clone_tables(con: Connection, source: ObjectNames, target: ObjectNames) -> None:
    """Copy a model's tables to another database of `con`, under the build tag of `target`."""
    for table, definition in _list_table_definitions(con, source):
        clone = quote_identifier(
            target.model_name, table.removesuffix(source.build_tag) + target.build_tag
        )
        con.execute(f"CREATE TABLE {clone} {definition}")
        con.execute(f"INSERT INTO {clone} FROM {quote_identifier(source.model_name, table)}")


def copy_to_workspace(
    manifest: Manifest, source: Connection, workspace: Workspace, name: str
) -> None:
    """Copy a model's tables to a temporary file, which is attached to `workspace` as `name`."""
    path = workspace.directory / f"{name}.duckdb"
    workspace.con.execute(f"ATTACH {format_literal(path)} AS {quote_identifier(name)}")
    copy_tables(manifest, source, workspace.con, name)


def install_copy(
    manifest: Manifest, source: Connection, workspace: Workspace, name: str = "cfsql_copy"
) -> Manifest:
    """Copy a model to `workspace` in the current format, with macros, and return its manifest."""
    validate_model_encryption(source, manifest.name, allow_plaintext=workspace.allow_plaintext)
    copy_to_workspace(manifest, source, workspace, name)
    return install_interface(workspace.con, replace(manifest, name=name))


def _list_table_definitions(con: Connection, names: ObjectNames) -> list[tuple[str, str]]:
    suffix = f"_{names.build_tag}"
    query = render_sql("models/tables.sql#definitions", name=names.model_name, suffix=suffix)
    return con.sql(query).fetchall()
