"""A private DuckDB instance with a temporary directory, in which all training SQL runs."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self, cast

import duckdb
lazy import numpy as np

from cfsql.db.connection import Connection, Relation, RuntimeOptions, TracingConnection, read_limits
from cfsql.db.files import create_temporary_directory
from cfsql.db.templates import TableName, UnqualifiedNames, format_literal, render_sql
from cfsql.errors import CfsqlError, format_option
lazy from cfsql.db.arrow import build_arrow_table

_MACRO_PATHS = (
    "db/id_text.sql",
    "db/macros/text.sql#trim_cell",
    "db/macros/text.sql#filter_integer_text",
    "db/macros/text.sql#parse_time",
)
# A sort in NumPy needs 8 bytes for each number; this leaves the rest of the memory to DuckDB.
_SORT_BYTES_PER_ROW = 64


class Engine(Protocol):
    """Where training's tables are: a `Workspace`, which documents the methods, or a `Cluster`."""

    @property
    def driver(self) -> Workspace:
        """This machine's workspace. It has the tables only if it is the engine itself."""

    @property
    def partitions_joins(self) -> bool:
        """True if the engine splits a large join by itself, so that callers need not chunk it."""

    def create_table(self, name: str, path: str, /, **parameters: Any) -> TableName: ...
    def create_table_as(self, name: str, query: str) -> TableName: ...
    def create_view(self, name: str, path: str, /, **parameters: Any) -> TableName: ...
    def create_reused_view(self, name: str, path: str, /, **parameters: Any) -> TableName: ...
    def create_duplicates_table(self, name: str, path: str) -> TableName: ...
    def append_rows(self, table: str, path: str, /, **parameters: Any) -> None: ...
    def fetch_row(self, path: str, /, **parameters: Any) -> dict[str, Any]: ...
    def count_rows(self, table: str) -> int: ...
    def drop_tables(self, *tables: str) -> None: ...
    def define_macros(self, statements: list[str]) -> None: ...
    def persist_table(self, name: str, stored_name: str, query: str) -> TableName: ...
    def persist_rows(self, stored_name: str, query: str) -> None: ...


@dataclass(frozen=True)
class Workspace:
    """Runs files of sql/. A method's `path` and `parameters` are those of `render_sql`."""

    con: Connection
    directory: Path
    threads: int
    memory_bytes: int  # for DuckDB and NumPy together
    seed: int
    allow_plaintext: bool = False
    partitions_joins: ClassVar[bool] = False

    @property
    def driver(self) -> Self:
        return self

    @property
    def runtime_options(self) -> RuntimeOptions:
        """Options that open another workspace with the same limits and seed."""
        memory_limit, plaintext = f"{self.memory_bytes}B", self.allow_plaintext
        return RuntimeOptions(self.threads, memory_limit, self.seed, allow_plaintext=plaintext)

    def build_relation(self, path: str, /, **parameters: Any) -> Relation:
        return self.con.sql(render_sql(path, **parameters))

    def fetch_row(self, path: str, /, **parameters: Any) -> dict[str, Any]:
        """Return the only row of a query, by column name."""
        (row,) = self.fetch_rows(path, **parameters)
        return row

    def fetch_rows(self, path: str, /, **parameters: Any) -> list[dict[str, Any]]:
        """Return a query's rows, by column name. Unlike a relation, this binds the query once."""
        result = self.con.execute(render_sql(path, **parameters))
        names = [name for name, *_ in result.description]
        return [dict(zip(names, row, strict=True)) for row in result.fetchall()]

    def count_rows(self, table: str) -> int:
        return len(self.con.table(table))

    def define_macros(self, statements: list[str]) -> None:
        for statement in statements:
            self.con.execute(statement)

    def create_table(self, name: str, path: str, /, **parameters: Any) -> TableName:
        return self.create_table_as(name, render_sql(path, **parameters))

    def create_table_as(self, name: str, query: str) -> TableName:
        """Create or replace a table with the rows of `query`, which runs on the driver."""
        self.con.execute(f"CREATE OR REPLACE TABLE {name} AS {query}")
        return TableName(name)

    def create_view(self, name: str, path: str, /, **parameters: Any) -> TableName:
        self.con.execute(f"CREATE OR REPLACE VIEW {name} AS {render_sql(path, **parameters)}")
        return TableName(name)

    def create_reused_view(self, name: str, path: str, /, **parameters: Any) -> TableName:
        """Create a view that many later steps read. A cluster materializes it."""
        return self.create_view(name, path, **parameters)

    def append_rows(self, table: str, path: str, /, **parameters: Any) -> None:
        self.con.execute(f"INSERT INTO {table} {render_sql(path, **parameters)}")

    def create_duplicates_table(self, name: str, path: str) -> TableName:
        """Create a table of the numbers that occur more than once in a query's only column.

        If nearly all numbers are distinct, sorting them takes a third of the time of GROUP BY.
        """
        rows, duplicates = self.build_relation(path), []
        (column,) = rows.columns
        partition_count = 1 + _SORT_BYTES_PER_ROW * len(rows) // self.memory_bytes
        for partition in range(partition_count):
            partition_rows = rows.filter(f"{column} % {partition_count} = {partition}")
            numbers = partition_rows.fetchnumpy()[column]
            numbers.sort()
            duplicates.append(np.unique(numbers[1:][numbers[1:] == numbers[:-1]]))
        self.drop_tables(name)
        self.con.from_arrow(build_arrow_table(**{column: np.concatenate(duplicates)})).create(name)
        return TableName(name)

    def persist_table(self, name: str, stored_name: str, query: str) -> TableName:
        """Create the model's table `stored_name`, and a view `name` of it for later steps."""
        self.con.execute(f"CREATE TABLE {stored_name} AS {query}")
        self.con.execute(f"CREATE OR REPLACE VIEW {name} AS FROM {stored_name}")
        return TableName(name)

    def persist_rows(self, stored_name: str, query: str) -> None:
        """Append the rows of `query` to a table that `persist_table` created."""
        self.con.execute(f"INSERT INTO {stored_name} {query}")

    def drop_tables(self, *tables: str) -> None:
        for table in tables:
            self.con.execute(f"DROP TABLE IF EXISTS {table}")


@contextmanager
def open_workspace(options: RuntimeOptions) -> Iterator[Workspace]:
    """Yield a new workspace, and delete it on exit. Memory and I/O errors become CfsqlError."""
    parent = Path(tempfile.gettempdir())
    with create_temporary_directory(parent) as directory, options.connect() as con:
        con.execute(f"SET temp_directory = {format_literal(directory / 'spill')}")
        con.execute("SET python_enable_replacements = false")
        con.execute("SET TimeZone = 'UTC'")
        for path in _MACRO_PATHS:
            con.execute(render_sql(path, UnqualifiedNames("")))
        threads, memory_bytes = read_limits(con)
        tracing_con = TracingConnection(con)
        try:
            yield Workspace(
                cast(Connection, tracing_con),
                directory,
                threads,
                memory_bytes,
                options.seed,
                options.allow_plaintext,
            )
        except (duckdb.OutOfMemoryException, MemoryError) as error:
            raise CfsqlError(
                f"{memory_bytes / 1e9:.2g} GB of memory is too little for this job.\n"
                f"Raise {format_option('memory_limit')}, or lower {format_option('threads')}."
            ) from error
        except (duckdb.IOException, duckdb.FatalException, OSError) as error:
            raise CfsqlError(
                f"{str(error).splitlines()[0]}\n"
                "Check the path, its permissions and the free space, also under TMPDIR."
            ) from error
        except duckdb.Error as error:
            if paths := tracing_con.list_last_paths():
                error.add_note(
                    f"In {', '.join(paths)}. {format_option('show_sql', True)} prints each query."
                )
            raise
