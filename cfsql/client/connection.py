"""A model's connection: a cursor for each thread, and the attachment of the model's file."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from weakref import WeakSet

import duckdb

from cfsql.db.connection import Connection
from cfsql.db.templates import format_literal, quote_identifier
from cfsql.errors import CfsqlError
from cfsql.manifest import read_manifest
from cfsql.models.attachment import attach_to_caller_connection, is_same_instance
from cfsql.models.schema_storage import is_in_transaction

# One lock for the process, since several models may share a connection.
_FOREIGN_READ_LOCK = threading.RLock()
# The open models whose files are attached to callers' connections. Several may share a file.
_attachments: WeakSet[ModelConnection] = WeakSet()


class ModelConnection:
    """Connects threads to the model `name`, which is in the file `path` or else in a schema.

    The thread that opened the model uses `primary`. Each other thread gets a cursor of it, since
    DuckDB runs one call at a time on a connection. If `is_owned`, `close` closes `primary`.
    """

    def __init__(self, primary: Connection, name: str, path: Path | None, is_owned: bool) -> None:
        self.primary, self.name, self.path, self.is_owned = primary, name, path, is_owned
        self._search_path = "" if path else _read_search_path(primary)  # cursors do not inherit it
        self._local = threading.local()
        self._local.con = primary
        self._uncommitted_build_tag: str | None = None
        if path and not is_owned:
            _attachments.add(self)

    def get_thread_connection(self) -> Connection:
        if not hasattr(self._local, "con"):
            cursor = self.primary.cursor()
            if self._search_path:
                cursor.execute(f"SET search_path = {format_literal(self._search_path)}")
            self._local.con = cursor
        if self._uncommitted_build_tag and self._local.con is not self.primary:
            self._require_committed(self._local.con)
        return self._local.con

    def reload(self) -> None:
        """Attach the file again. For a schema, record whether it may still be uncommitted."""
        if not self.path:
            with lock_foreign_read():
                self.primary.complete()
                if is_in_transaction(self.primary):
                    manifest = read_manifest(self.primary, self.name, self.name)
                    self._uncommitted_build_tag = manifest.build_tag
            return
        old_name = self.name
        self.name = attach_to_caller_connection(self.get_thread_connection(), self.path)
        if not self.is_owned:
            _attachments.add(self)
        if old_name.lower() != self.name.lower():
            self._detach_unless_shared(old_name)

    def close(self) -> None:
        if self.is_owned:
            self.primary.close()
        elif self in _attachments:
            _attachments.discard(self)
            self._detach_unless_shared(self.name)

    def _detach_unless_shared(self, alias: str) -> None:
        is_shared = any(
            other.name.lower() == alias.lower() and is_same_instance(other.primary, self.primary)
            for other in _attachments.copy()
        )
        if not is_shared:
            con = self.get_thread_connection()
            con.execute(f"DETACH DATABASE IF EXISTS {quote_identifier(alias)}")

    def _require_committed(self, cursor: Connection) -> None:
        """Raise if an open transaction hides the current version of the model from `cursor`."""
        try:
            build_tag = read_manifest(cursor, self.name, self.name).build_tag
        except duckdb.CatalogException:
            build_tag = None
        with lock_foreign_read():
            if build_tag != self._uncommitted_build_tag and is_in_transaction(self.primary):
                raise CfsqlError(
                    f"The model {self.name} was written in a transaction that is still open, so"
                    " other threads cannot read it.\nCall commit() on its connection first."
                )
        self._uncommitted_build_tag = None


@contextmanager
def lock_foreign_read() -> Iterator[None]:
    """Serialize reads from a connection that may belong to another thread."""
    with _FOREIGN_READ_LOCK:
        try:
            yield
        except duckdb.ResourceInUseException as error:
            raise CfsqlError(
                "This call reads a relation, a temporary table or uncommitted data from a"
                " connection that another thread is using.\n"
                "Pass a list, a data frame or a committed table instead."
            ) from error


def _read_search_path(con: Connection) -> str:
    ((search_path,),) = con.sql("SELECT current_setting('search_path')").fetchall()
    return search_path
