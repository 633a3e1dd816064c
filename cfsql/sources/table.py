"""An opened source, as a view of numbered columns, and the helpers that all its readers share."""

import glob
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb

from cfsql.db.templates import Sql, TableName, format_literal
from cfsql.db.workspace import Engine, Workspace
from cfsql.errors import CfsqlError

SAMPLE_ROWS = 200
# Parquet would store these as DOUBLE, which merges distinct IDs, so they are written as text.
NON_PARQUET_TYPES = ("HUGEINT", "UHUGEINT", "BIGNUM")
# Dictionaries suit ratings. For IDs they take longer to build than the rest of the file.
FAST_PARQUET_OPTIONS = "PARQUET_VERSION v2, DICTIONARY_SIZE_LIMIT 2048, WRITE_BLOOM_FILTER false"
# Not caused by the source, so readers let them through to `open_workspace`.
RESOURCE_ERRORS = (duckdb.OutOfMemoryException, duckdb.InterruptException, duckdb.IOException)


@dataclass(frozen=True)
class SourceTable:
    """`view` has the columns c0, c1, ..., so that the source's column names never reach a query.

    If `is_typed`, the rows are in Parquet and `view` also has `position`. Otherwise they are text.
    """

    workspace: Workspace
    label: str  # names the source in messages
    view: Sql
    column_names: list[str]  # all empty if there is no header
    column_types: list[str]
    is_typed: bool
    head_rows: list[list[str]] | None = None  # the first rows, if the reader has already read them
    has_semicolon_delimiter: bool = False  # suggests a locale in which 1.234 means 1234
    locate_value: Callable[[int | None, str], str | None] | None = None  # (index, text) -> "line 7"
    normalize_file: Callable[[], None] | None = None  # points `view` at a strict CSV copy
    cluster: Engine | None = None  # has the rows, if the workspace does not

    @property
    def engine(self) -> Engine:
        return self.cluster or self.workspace

    @property
    def has_header(self) -> bool:
        return any(self.column_names)

    def describe_column(self, index: int) -> str:
        """Return the column's name for a message, or its position if it has none."""
        return format_excerpt(self.column_names[index]) or f"column {index + 1}"

    def is_empty(self) -> bool:
        if self.head_rows is not None:
            return not self.head_rows
        return not self.workspace.con.sql(f"SELECT 1 FROM {self.view} LIMIT 1").fetchall()

    def sample_columns(self) -> list[list[str]]:
        """Return each column's non-blank values in the first SAMPLE_ROWS rows."""
        rows = self.head_rows
        if rows is None:
            query = f"SELECT COLUMNS('^c')::VARCHAR FROM {self.view} LIMIT {SAMPLE_ROWS}"
            rows = [list(row) for row in self.workspace.con.sql(query).fetchall()]
        return [
            [row[index] for row in rows if index < len(row) and row[index]]
            for index in range(len(self.column_names))
        ]

    def spill_query(self, query: str) -> Sql:
        """Spill a `query` of `view`. If DuckDB cannot parse the file, normalize it and retry."""
        try:
            return spill_to_parquet(self.workspace, query)
        except duckdb.InvalidInputException:
            if not self.normalize_file:
                raise
        self.normalize_file()
        return spill_to_parquet(self.workspace, query)


def get_view_column(index: int) -> Sql:
    return Sql(f"c{index}")


def generate_unique_name() -> Sql:
    return Sql(f"source_{os.urandom(6).hex()}")


def define_view(workspace: Workspace, query: str, name: str | None = None) -> TableName:
    """Create or replace a view of `query`, and return its name, which is unique by default."""
    name = name or generate_unique_name()
    workspace.con.execute(f"CREATE OR REPLACE VIEW {name} AS {query}")
    return TableName(name)


def spill_to_parquet(workspace: Workspace, query: str) -> Sql:
    """Write the rows of `query` to a temporary file, and return a subquery that adds `position`."""
    path = workspace.directory / f"{generate_unique_name()}.parquet"
    workspace.con.execute(
        f"COPY ({query}) TO {format_literal(path)} ({FAST_PARQUET_OPTIONS}, COMPRESSION lz4)"
    )
    return Sql(f"(SELECT *, file_row_number AS position FROM {format_read_parquet(path)})")


def format_read_parquet(path: Path) -> Sql:
    """Return a scan of `path` in which no `key=value` directory can overwrite a column."""
    return Sql(f"read_parquet({format_path_literal(path)}, hive_partitioning = false)")


def format_path_literal(path: Path) -> Sql:
    """Return `path` as a constant that DuckDB cannot interpret as a glob or a URL."""
    return format_literal(glob.escape(str(path.absolute())))


def format_excerpt(text: str, limit: int = 60) -> str:
    """Return the first `limit` characters of `text`, with unprintable ones escaped."""
    text = text if len(text) <= limit else text[:limit] + "..."
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


@contextmanager
def translate_read_errors(label: str) -> Iterator[None]:
    """Raise a DuckDB error as a CfsqlError that names the source `label`."""
    try:
        yield
    except RESOURCE_ERRORS:
        raise
    except duckdb.Error as error:
        reason = format_excerpt(str(error).splitlines()[0], 300)
        raise CfsqlError(f"Cannot read {label}: {reason}") from error
