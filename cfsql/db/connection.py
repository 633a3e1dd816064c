"""DuckDB connections: their limits, query tracing, and checks for encrypted databases."""

import os
import re
import sys
import tempfile
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self, cast

import duckdb

from cfsql.db.progress import replace_control_characters
from cfsql.db.templates import render_sql
from cfsql.errors import CfsqlError, format_option
from cfsql.options import Option, Options

Connection = duckdb.DuckDBPyConnection
Relation = duckdb.DuckDBPyRelation


@dataclass(frozen=True)
class RuntimeOptions(Options):
    title: ClassVar[str] = "Running"

    threads: Annotated[int | None, Option("Threads to use. Default: every core.", 1, 1024)] = None
    memory_limit: Annotated[
        str | None, Option("Memory to stay within, such as 4GB. Default: 80% of the machine's.")
    ] = None
    seed: Annotated[int, Option("Seed of every random choice.", 0, 2**32 - 1)] = 0
    show_sql: Annotated[bool, Option("Print each query as it runs, with its file's name.")] = False
    allow_plaintext: Annotated[
        bool, Option("Let rows of an encrypted database be written to TMPDIR unencrypted.")
    ] = False

    def connect(self, database: str = ":memory:", *, read_only: bool = False) -> Connection:
        """Open a DuckDB instance with these limits."""
        con = duckdb.connect(database, read_only, {"threads": self.threads} if self.threads else {})
        con.execute("SET enable_progress_bar = false")
        # DuckDB's default follows a container's CPU quota, but not the process's CPU affinity.
        if not self.threads and (usable_cpu_count := os.process_cpu_count()) != os.cpu_count():
            con.execute("SET threads = least(current_setting('threads'), ?)", [usable_cpu_count])
        if self.memory_limit:
            try:
                con.execute("SET memory_limit = ?", [self.memory_limit])
            except duckdb.Error as error:
                con.close()
                raise CfsqlError(
                    f"{format_option('memory_limit')} takes a size such as 4GB, not"
                    f" {self.memory_limit!r}."
                ) from error
        return (
            cast(Connection, TracingConnection(con, prints_queries=True)) if self.show_sql else con
        )


def read_limits(con: Connection) -> tuple[int, int]:
    """Return the thread count and the memory limit, in bytes, of `con`."""
    ((thread_count, memory_bytes),) = con.sql(
        "SELECT current_setting('threads'), parse_formatted_bytes(current_setting('memory_limit'))"
    ).fetchall()
    return thread_count, memory_bytes


def query_relation(rows: Relation, name: str, query: str) -> Relation:
    """Return the relation of `query`, in which `name` is `rows`. The catalog is not changed."""
    return cast(Relation, rows.query(name, query))


@dataclass
class TracingConnection:
    """A connection that records its last query, and can print each one to stderr."""

    con: Connection
    prints_queries: bool = False
    last_query: str = ""

    def execute(self, query: str, *arguments: Any) -> Any:
        return self.con.execute(self._record_query(query), *arguments)

    def sql(self, query: str, **arguments: Any) -> Any:
        return self.con.sql(self._record_query(query), **arguments)

    def list_last_paths(self) -> list[str]:
        """Return the paths of the SQL files that the last query was rendered from."""
        return list(dict.fromkeys(re.findall(r"/\* (sql/\S+) \*/", self.last_query)))

    def _record_query(self, query: str) -> str:
        self.last_query = query
        if self.prints_queries:
            print(f"{replace_control_characters(query)};\n", file=sys.stderr)
        return query

    def __getattr__(self, name: str) -> Any:
        return getattr(self.con, name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.con.close()


def validate_source_encryption(rows: Relation, *, allow_plaintext: bool) -> None:
    """Raise if the connection of `rows` has an encrypted database, which `rows` may read."""
    if not allow_plaintext:
        query = render_sql("db/encrypted_databases.sql", name=None)
        _reject_databases(query_relation(rows, "cfsql_source", query))


def validate_model_encryption(con: Connection, name: str, *, allow_plaintext: bool) -> None:
    """Raise if the model `name` of `con` is in, or would be written to, an encrypted database."""
    if not allow_plaintext:
        query = render_sql("db/encrypted_databases.sql", name=name)
        _reject_databases(con.sql(query).filter("is_used"))


def _reject_databases(databases: Relation) -> None:
    if rows := databases.fetchall():
        raise CfsqlError(
            f"The database {rows[0][0]} is encrypted, and cfsql would write its rows unencrypted"
            f" to temporary files in {tempfile.gettempdir()}.\n"
            "Set TMPDIR to an encrypted or in-memory file system, and accept that with"
            f" {format_option('allow_plaintext', True)}."
        )
