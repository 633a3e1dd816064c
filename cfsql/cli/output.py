"""Writes a command's result, as a table, CSV, JSON or a file, and its messages.

Control characters and markup in the data are never interpreted.
"""

import logging
import re
import sys
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar, Literal, override

lazy from rich import box
lazy from rich.console import Console
lazy from rich.table import Table
lazy from rich.text import Text

from cfsql.cli.overwrite import (
    mark_as_output,
    reject_if_opened,
    validate_is_previous_output,
    validate_local_target,
    validate_remote_target,
)
from cfsql.client.model import Model
from cfsql.db.connection import Connection, Relation, query_relation
from cfsql.db.files import write_atomically
from cfsql.db.progress import (
    CONTROL_CHARACTER,
    log,
    progress_bars_enabled,
    replace_control_characters,
)
from cfsql.db.remote import format_source_label, is_remote, open_remote, upload_file
from cfsql.db.templates import format_literal, quote_identifier, render_sql
from cfsql.errors import CfsqlError
from cfsql.options import Option, Options

_COPY_OPTIONS = {
    "csv": "FORMAT csv",
    "json": "FORMAT json, ARRAY true",
    "parquet": "FORMAT parquet",
}
_MAX_TERMINAL_ROWS = 1000
_CHUNK_LENGTH = 1 << 16
_FORMULA_PREFIX = r"^\s*[=+@-]|^[\t\r]"


@dataclass(frozen=True)
class OutputOptions(Options):
    title: ClassVar[str] = "Output"

    format: Annotated[
        Literal["table", "csv", "json"] | None,
        Option("How to print. Default: a table on a terminal, CSV in a pipe."),
    ] = None
    output: Annotated[
        str | None, Option("Write to a .parquet, .csv or .json file or address instead.")
    ] = None
    force: Annotated[
        bool, Option("Replace a file that is not cfsql's output, unless a database or an input.")
    ] = False

    @property
    def prints_table(self) -> bool:
        return not self.output and (self.format == "table" if self.format else sys.stdout.isatty())

    def validate_target(
        self,
        *inputs: object,
        model: Model | None = None,
        any_columns: bool = False,
        has_report: bool = False,
    ) -> None:
        """Raise, before the command runs, if --output cannot or must not be written.

        `any_columns` means that the result has no fixed header, so only `write` can determine
        whether the file is a previous result.
        """
        if self.output is None:
            if self.force and not has_report:
                raise CfsqlError("--force has no effect without --output. Add that, or omit it.")
            return
        target = self._target
        if self._file_format not in _COPY_OPTIONS:
            raise CfsqlError(f"--output {target.name} must end in .parquet, .csv or .json.")
        if self.format not in (None, self._file_format):
            raise CfsqlError(
                f"--format {self.format} conflicts with --output {target.name}, whose suffix sets"
                " the format.\nOmit --format, or change the suffix."
            )
        if is_remote(self.output):
            validate_remote_target(self.output, *inputs, model=model, force=self.force)
            return
        validate_local_target(target, *inputs, model=model)
        if not (self.force or any_columns):
            validate_is_previous_output(target)

    def protect_inputs(self, con: Connection | None) -> AbstractContextManager[None]:
        """Raise at the end of the block if a query on `con` has read the file of --output."""
        return reject_if_opened(self._target, con) if self.output else nullcontext()

    def write(
        self, rows: Relation, model: Model | None = None, con: Connection | None = None
    ) -> None:
        """Print or save `rows`. With `model`, add the title of each item_id, if it has titles."""
        if model:
            rows = _add_titles(rows, model)
        if self.output and is_remote(self.output):
            self._upload_rows(rows, self.output)
        elif self.output:
            self._save_rows(rows, Path(self.output), model.con if model else con)
        elif self.prints_table:
            _print_relation(rows)
        else:
            _stream_rows(rows, self.format or "csv")

    @property
    def _target(self) -> Path:
        return Path(format_source_label(self.output or ""))

    @property
    def _file_format(self) -> str:
        return self._target.suffix.lower()[1:]

    def _save_rows(self, rows: Relation, target: Path, con: Connection | None) -> None:
        with write_atomically(target) as temporary_path:
            with self.protect_inputs(con):
                _copy_to_file(rows, temporary_path, self._file_format)
            self.validate_target(any_columns=True)  # a script may have created a database there
            if not self.force:
                validate_is_previous_output(target, rows.columns)
        mark_as_output(target, rows.columns)

    def _upload_rows(self, rows: Relation, address: str) -> None:
        """Upload directly to `address`, since an object store exposes only complete files."""
        validate_remote_target(address, force=self.force)
        with tempfile.TemporaryDirectory() as directory:
            _copy_to_file(rows, local_path := Path(directory, "rows"), self._file_format)
            with open_remote(address) as (filesystem, remote_path):
                upload_file(filesystem, local_path, remote_path)


def _print_relation(rows: Relation) -> None:
    is_terminal = sys.stdout.isatty()
    limited_rows = rows.limit(_MAX_TERMINAL_ROWS + 1) if is_terminal else rows
    values = _cast_to_text(limited_rows, "TIME ZONE").fetchall()  # or fetching would need pytz
    is_truncated = is_terminal and len(values) > _MAX_TERMINAL_ROWS
    print_table(rows.columns, values[:_MAX_TERMINAL_ROWS] if is_truncated else values)
    if is_truncated:
        log.info("The first %d rows. For all, use --output or --format csv.", _MAX_TERMINAL_ROWS)


def _stream_rows(rows: Relation, output_format: str) -> None:
    """Print CSV or JSON without control characters, since a pipe may end at a terminal."""
    replacement, control_count = _escape_for_json if output_format == "json" else "\ufffd", 0
    with tempfile.TemporaryDirectory() as directory:
        _copy_to_file(rows, path := Path(directory, "rows"), output_format)
        with path.open(encoding="utf-8", newline="") as file:
            while chunk := file.read(_CHUNK_LENGTH):
                text, count = CONTROL_CHARACTER.subn(replacement, chunk)
                sys.stdout.write(text)
                control_count += count
    sys.stdout.flush()
    if control_count and output_format == "csv":
        log.warning(
            f"Replaced {control_count:,} control character(s) with U+FFFD."
            " For the exact text, use --output or --format json."
        )


def _escape_for_json(character: re.Match[str]) -> str:
    """Escape DEL or a C1 control. DuckDB escapes only U+0000 to U+001F."""
    # An unescaped carriage return can only be whitespace in a JSON column's value.
    return " " if character[0] == "\r" else f"\\u{ord(character[0]):04x}"


def _add_titles(rows: Relation, model: Model) -> Relation:
    if "item_id" not in rows.columns or "title" in rows.columns:
        return rows
    manifest = model.manifest
    if not manifest.statistics.has_item_attributes or "title" not in model.view("items").columns:
        return rows
    query = render_sql("cli/with_titles.sql", manifest.object_names)
    return query_relation(rows, "cfsql_result", query)


def _copy_to_file(rows: Relation, path: Path, output_format: str) -> None:
    if output_format == "csv":
        rows = _escape_formulas(rows)
    if output_format == "parquet":  # which would store a HUGEINT as a DOUBLE, and so merge IDs
        rows = _cast_to_text(rows, "HUGEINT$")
    statement = f"COPY cfsql_rows TO {format_literal(path)} ({_COPY_OPTIONS[output_format]})"
    rows.query("cfsql_rows", statement)


def _escape_formulas(rows: Relation) -> Relation:
    """Prefix an apostrophe to each cell and column name that a spreadsheet would evaluate."""
    query = render_sql("cli/escaped_formulas.sql", formula_prefix=_FORMULA_PREFIX)
    rows = query_relation(rows, "cfsql_output", query)
    header = (f"'{name}" if re.match(_FORMULA_PREFIX, name) else name for name in rows.columns)
    columns = (f"#{index} AS {quote_identifier(name)}" for index, name in enumerate(header, 1))
    return rows.select(", ".join(columns))


def _cast_to_text(rows: Relation, type_pattern: str) -> Relation:
    """Return `rows` with each column whose type matches `type_pattern` cast to VARCHAR."""
    columns = []
    for index, (name, dtype) in enumerate(zip(rows.columns, rows.types, strict=True), 1):
        cast = "::VARCHAR" if re.search(type_pattern, str(dtype)) else ""
        columns.append(f"#{index}{cast} AS {quote_identifier(name)}")
    return rows.select(", ".join(columns))


class _StderrHandler(logging.Handler):
    @override
    def emit(self, record: logging.LogRecord) -> None:
        with suppress(BrokenPipeError):  # a closed stderr must not stop the command
            print(replace_control_characters(record.getMessage()), file=sys.stderr)


def enable_progress_output() -> None:
    """Send log messages and progress bars to stderr."""
    log.handlers = [_StderrHandler()]
    log.setLevel(logging.INFO)
    progress_bars_enabled.set(True)


def print_table(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for index, column in enumerate(columns):
        is_numeric = all(isinstance(row[index], int | float | None) for row in rows)
        header = Text(replace_control_characters(column))
        table.add_column(header, justify="right" if is_numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, map(_format_cell, columns, row, strict=True)))
    Console().print(table)


def _format_cell(column: str, cell: object) -> str:
    if isinstance(cell, float) and not column.endswith("_id"):
        return f"{cell:.4f}".rstrip("0").rstrip(".") if abs(cell) >= 1e-3 else f"{cell:.2g}"
    return "" if cell is None else replace_control_characters(str(cell))
