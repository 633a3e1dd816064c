"""Attaches a model's file to a connection, read-only."""

from pathlib import Path
from uuid import uuid4

import duckdb

from cfsql.db.connection import Connection, RuntimeOptions
from cfsql.db.templates import format_literal, quote_identifier, render_sql
from cfsql.errors import CfsqlError, format_option, raise_if_locked
from cfsql.manifest import Manifest, read_manifest

PROBE_ALIAS = "cfsql_probe"  # of a file that is attached only to be inspected


def inspect_model_file(con: Connection, path: Path, alias: str) -> Manifest:
    """Attach `path` as `alias`, and return its manifest. `con` must not be the caller's."""
    if not path.is_file():
        raise CfsqlError(
            f"There is no model file {path}. Create one with: cfsql train SOURCE {path}"
        )
    try:
        _attach_read_only(con, path, alias)
        return read_manifest(con, alias, str(path))
    except (duckdb.Error, KeyError, TypeError, ValueError) as error:
        raise_if_locked(error, path)
        if isinstance(error, duckdb.IOException) and "not a valid" not in str(error):
            raise CfsqlError(
                f"{path} is damaged or cannot be read: {str(error).splitlines()[0]}\n"
                "Restore it, or delete it and train again."
            ) from error
        raise CfsqlError(
            f"{path} is not a cfsql model, and was not changed.\n"
            "Specify another file; for a model in a schema of a database, use"
            f" {format_option('con')}."
        ) from error


def read_file_manifest(path: Path) -> Manifest:
    with RuntimeOptions().connect() as con:
        return inspect_model_file(con, path, PROBE_ALIAS)


def attach_to_private_connection(con: Connection, path: Path) -> str:
    """Attach `path` under the model's name, which may differ from the file's, and return it."""
    name = inspect_model_file(con, path, PROBE_ALIAS).name
    con.execute(f"DETACH {PROBE_ALIAS}")
    _attach_read_only(con, path, name)
    return name


def attach_to_caller_connection(con: Connection, path: Path) -> str:
    """Attach or reattach `path` under the model's name, and return that name.

    A failed statement would abort the caller's transaction, so conflicts are looked up first.
    """
    name = read_file_manifest(path).name
    con.complete()
    if con.sql(render_sql("models/schema.sql#oid", name=name)).fetchall():
        raise CfsqlError(
            f"{path.name} holds the model {name}, and this database has a schema of that name.\n"
            "Attach it to another connection, or save the model under another name."
        )
    if (attached_path := find_attached_path(con, name)) is not None:
        if attached_path.resolve() != path.resolve():
            raise CfsqlError(
                f"{path.name} holds the model {name}, and a database of that name is attached"
                " already.\nDetach that database, or save the model under another name."
            )
        con.execute(f"DETACH {quote_identifier(name)}")
    try:
        _attach_read_only(con, path, name)
    except duckdb.PermissionException as error:
        raise CfsqlError(
            f"This connection cannot attach {path}, because enable_external_access is false.\n"
            "Attach it before setting that, or open it on a new connection with open_model."
        ) from error
    return name


def is_same_instance(con: Connection, other: Connection) -> bool:
    """Return True if the connections share attached databases, as cursors of one connection do.

    DuckDB exposes no instance ID, so this attaches an empty database to one and queries the other.
    """
    if con is other:
        return True
    marker = f"cfsql_marker_{uuid4().hex}"
    try:
        with con.cursor() as cursor, other.cursor() as other_cursor:
            cursor.execute(f"ATTACH ':memory:' AS {marker} (READ_WRITE)")
            try:
                return find_attached_path(other_cursor, marker) is not None
            finally:
                cursor.execute(f"DETACH {marker}")
    except duckdb.ConnectionException:  # one of them is closed
        return False


def find_attached_path(con: Connection, alias: str) -> Path | None:
    """Return the path of the database `alias`, or None if it is not attached."""
    condition = f"lower(database_name) = lower({format_literal(alias)})"
    rows = con.sql(f"SELECT path FROM duckdb_databases() WHERE {condition}").fetchall()
    return Path(rows[0][0] or ":memory:") if rows else None


def _attach_read_only(con: Connection, path: Path, alias: str) -> None:
    file = format_literal(path.absolute())
    con.execute(f"ATTACH {file} AS {quote_identifier(alias)} (TYPE duckdb, READ_ONLY)")
