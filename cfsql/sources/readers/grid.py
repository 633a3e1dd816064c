"""Makes a table of the text rows of a delimited file or a sheet: finds its header, checks widths.

DuckDB's sniffer takes the first row of any all-text file for a header, so it is not used.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from cfsql.db.progress import log
from cfsql.db.templates import Sql, render_sql
from cfsql.db.workspace import Workspace
from cfsql.errors import CfsqlError, format_option
from cfsql.sources.columns.mapping import ROLES
from cfsql.sources.columns.names import count_named_roles, is_number, rank_name_match
from cfsql.sources.options import ReadOptions
from cfsql.sources.readers.validation import MAX_LINE_BYTES
from cfsql.sources.table import (
    SAMPLE_ROWS,
    SourceTable,
    define_view,
    format_excerpt,
    format_path_literal,
    generate_unique_name,
    get_view_column,
)
from cfsql.sources.value_formats import BLANKS

HEADER_SEARCH_ROWS = 30
# A line break in an unquoted field misaligns half of the short rows; an unusual value, only a few.
_MAX_MISALIGNED_FRACTION = 0.1


class CsvParseError(CfsqlError):
    """A line that does not split as the others do. Another quoting dialect may still parse it."""

    def __init__(self, label: str, line: int, problem: str) -> None:
        super().__init__(f"{label}, line {line:,}, {problem}")
        self.line = line


class Row(NamedTuple):
    line: int  # 1-based; the last one, if the row has several
    cells: list[str]

    @property
    def value_count(self) -> int:
        return sum(map(bool, self.cells))


@dataclass(frozen=True)
class GridLayout:
    column_names: list[str]
    skip: int  # the number of lines above the first data row
    index_width: int = 0  # the number of leading columns that only number the rows

    def build_table(
        self,
        workspace: Workspace,
        label: str,
        head_rows: list[Row],
        process_rows: Callable[[Callable[[Iterator[Row]], Any]], Any],
        *,
        row_noun: str,
        scan: Sql | None = None,
        may_be_truncated: bool = False,
    ) -> SourceTable:
        """Return a table that reads `scan` or, if there is none, a normalized copy of the rows.

        `process_rows(f)` calls `f` with all the rows. Messages call a row `row_noun`.
        """
        view = generate_unique_name()
        sample = [row.cells[self.index_width :] for row in self._select_data_rows(head_rows)]

        def normalize_file() -> None:
            path = workspace.directory / f"{view}.csv"
            process_rows(lambda rows: self._write_csv(rows, path, label, may_be_truncated))
            define_view(workspace, replace(self, index_width=0).render_scan(path), view)

        def locate_value(index: int | None, value: str) -> str | None:
            line = process_rows(lambda rows: self._find_line(rows, index, value))
            return f"{row_noun} {line:,}" if line else None

        if not sample:
            define_view(workspace, "SELECT 1 LIMIT 0", view)
        elif scan:
            define_view(workspace, scan, view)
        else:
            normalize_file()
        types = ["VARCHAR"] * len(self.column_names)
        table = SourceTable(workspace, label, view, self.column_names, types, False, sample)
        return replace(table, locate_value=locate_value, normalize_file=normalize_file)

    def render_scan(self, path: Path, delimiter: str = ",", skip: int = 0) -> Sql:
        names = [f"index{number}" for number in range(self.index_width)]
        names += map(get_view_column, range(len(self.column_names)))
        columns = ", ".join(f"{name}: 'VARCHAR'" for name in names)
        return render_sql(
            "sources/readers/delimited.sql",
            path=format_path_literal(path),
            delimiter=delimiter,
            skip=skip,
            columns=Sql(f"{{{columns}}}"),
            max_line_bytes=MAX_LINE_BYTES,
        )

    def _select_data_rows(self, rows: Iterable[Row]) -> Iterator[Row]:
        return (row for row in rows if row.line > self.skip)

    def _find_line(self, rows: Iterable[Row], index: int | None, value: str) -> int | None:
        """Return the first line with `value` in the column `index`, or in any if that is None."""
        columns = slice(None)
        if index is not None:
            columns = slice(self.index_width + index, self.index_width + index + 1)
        matches = (row for row in self._select_data_rows(rows) if value in row.cells[columns])
        return next((row.line for row in matches), None)

    def _write_csv(
        self, rows: Iterable[Row], path: Path, label: str, may_be_truncated: bool
    ) -> None:
        """Write the data rows as strict CSV, with blanks for omitted trailing fields."""
        width = self.index_width + len(self.column_names)
        named_width = max((n for n, name in enumerate(self.column_names, 1) if name), default=width)
        may_have_blocks = self.skip and not any(self.column_names)  # a heading may be skipped
        widths, has_hash_prefixed_data = _RowWidths(label, named_width), False
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            for row in self._select_data_rows(rows):
                cells, has_hash = row.cells, row.cells[0].startswith("#")
                if len(cells) == width:
                    short_rows = widths.short_rows
                    if may_have_blocks and short_rows and len(short_rows[0].cells) == 1:
                        raise build_blocks_error(label, short_rows[0])
                    has_hash_prefixed_data |= has_hash  # such as the order number #1001
                elif has_hash and not (has_hash_prefixed_data and cells[0][1:2].strip()):
                    continue  # a comment
                elif any(cells[width:]):
                    hint = f"Correct the line, or specify the right {format_option('delimiter')}."
                    raise _build_width_error(label, row, width, hint)
                else:
                    cells = (cells + [""] * width)[:width]
                widths.add_row(row)
                writer.writerow(cells[self.index_width :])
        widths.validate_short_rows(may_be_truncated)


@dataclass
class _RowWidths:
    """Tells rows that omit trailing fields from rows that are truncated or lost an inner field."""

    label: str
    width: int
    full_rows: list[Row] = field(default_factory=list)  # the first SAMPLE_ROWS
    short_rows: list[Row] = field(default_factory=list)  # likewise
    short_widths: Counter[int] = field(default_factory=Counter)
    last_row: Row | None = None

    def add_row(self, row: Row) -> None:
        self.last_row, sample = row, self.full_rows
        if len(row.cells) < self.width:
            self.short_widths[len(row.cells)] += 1
            sample = self.short_rows
        if len(sample) < SAMPLE_ROWS:
            sample.append(row)

    def validate_short_rows(self, may_be_truncated: bool) -> None:
        """Raise unless the short rows' values have the types of the leading columns."""
        if not (self.short_rows and self.last_row):
            return
        column_types = [
            set(map(_classify_cell, cells)) - {None}
            for cells in zip(*(row.cells for row in self.full_rows), strict=False)
        ]

        def is_aligned(row: Row) -> bool:
            return all(
                not types or "text" in types or _classify_cell(cell) in (None, *types)
                for cell, types in zip(row.cells, column_types, strict=False)
            )

        last, last_width = self.last_row, len(self.last_row.cells)
        # A row of one or two fields that do not align is a note or a total.
        is_record = last_width > 2 or (last_width == 2 and is_aligned(last))
        is_typical = self.short_widths[last_width] > 1 and is_aligned(last)
        if may_be_truncated and last_width < self.width and is_record and not is_typical:
            hint = "The file seems truncated. Fetch it again, or end the line if it is complete."
            raise _build_width_error(self.label, last, self.width, hint)
        records = [row for row in self.short_rows if len(row.cells) > 2]
        misaligned = [row for row in records if not is_aligned(row)]
        if len(misaligned) > _MAX_MISALIGNED_FRACTION * len(records):
            hint = (
                "Its values do not match the types of the first columns. Add a delimiter for each"
                f" missing field, or specify the right {format_option('delimiter')}."
            )
            raise _build_width_error(self.label, misaligned[0], self.width, hint)
        first = self.short_rows[0]
        log.warning(
            f"{self.label}: {self.short_widths.total():,} line(s) have fewer than {self.width}"
            f" fields; the missing ones are read as blank. The first is line {first.line:,}:"
            f" {_format_row(first)}"
        )


def _classify_cell(cell: str) -> str | None:
    if cell.lower() in BLANKS:
        return None
    if re.match(r"\d{10}|\d+[-/.]\d+[-/.]\d\d", cell):
        return "time"
    return "number" if is_number(cell) else "text"


def _build_width_error(label: str, row: Row, width: int, hint: str) -> CsvParseError:
    problem = f"has {len(row.cells)} fields where {width} are expected: {_format_row(row)}"
    return CsvParseError(label, row.line, f"{problem}\n{hint}")


def build_blocks_error(label: str, heading: Row) -> CfsqlError:
    return CfsqlError(
        f"{label} is made of blocks, under headings such as line {heading.line:,}:"
        f" {_format_row(heading)}\n"
        "Repeat each heading in a column of its rows, or remove the headings."
    )


def _format_row(row: Row) -> str:
    return format_excerpt(" | ".join(row.cells))


def count_role_names(cells: list[str], options: ReadOptions) -> int:
    """Return the number of roles, such as user and item, that `cells` would name as a header."""
    return count_named_roles(cells, [n for n in _list_column_options(options) if not n.isdecimal()])


def _list_column_options(options: ReadOptions) -> list[str]:
    return [name for role in ROLES if (name := options.get_column(role))]


def detect_layout(head_rows: list[Row], options: ReadOptions, label: str) -> GridLayout:
    """Find the header, if there is one, below any title or notes."""
    if not head_rows:
        return GridLayout([], 0)
    widths = Counter(len(row.cells) for row in head_rows if row.value_count > 1)
    width = max(widths, key=lambda width: (widths[width], width), default=1)
    rows = [
        row
        for row in head_rows
        if row.value_count >= min(width, 2) and (len(row.cells) == width or row.cells[0][:1] != "#")
    ] or head_rows
    first, *below = rows
    if options.wide:
        first, *below = [row for row in rows if len(row.cells) == width] or rows
    elif options.header != "no":
        if header := _find_role_header(rows, options):
            return GridLayout(header.cells, header.line)
        if layout := _detect_numbered_header(first, below, options, label):
            return layout
    if options.header:
        is_header = options.header == "yes"
    elif options.wide:
        is_header = _is_matrix_header(first, below, options, label)
    else:
        is_header = _is_table_header(first, below, options)
    if is_header:
        return GridLayout(first.cells, first.line)
    above = [row for row in head_rows if row.line < first.line]
    if above:
        log.warning(f"{label}: skipped {len(above)} line(s) above the first full row.")
    return GridLayout([""] * width, above[-1].line if above else 0)


def _find_role_header(rows: list[Row], options: ReadOptions) -> Row | None:
    """Return the first row that names several roles, unless data precedes it.

    Notes are narrower than the header, so an earlier row is data if it is as wide and has a digit.
    """
    for index, row in enumerate(rows[:HEADER_SEARCH_ROWS]):
        if count_role_names(row.cells, options) > 1:
            full_rows = (above for above in rows[:index] if above.value_count >= row.value_count)
            return None if any(_has_digit("".join(above.cells)) for above in full_rows) else row
    return None


def _detect_numbered_header(
    first: Row, below: list[Row], options: ReadOptions, label: str
) -> GridLayout | None:
    """Detect pandas' header 0, 1, 2, ... for unnamed columns, and the index columns before it."""
    width = len(first.cells)
    index_width = first.cells.index("0") if "0" in first.cells else width
    numbers = list(map(str, range(width - index_width)))
    if len(numbers) < 2 or first.cells[index_width:] != numbers:
        return None
    body = [row.cells for row in below if len(row.cells) == width]
    if index_width:
        if any(map(is_number, first.cells[:index_width])):
            return None
        if not all(_is_row_index([cells[n] for cells in body]) for n in range(index_width)):
            return None if first.cells[0] else GridLayout([""] * width, first.line)
        if count_role_names(first.cells, options):  # the index has IDs, as in a matrix
            return GridLayout(first.cells, first.line)
        if any(map(str.isdecimal, _list_column_options(options))):  # positions count every column
            index_width = 0
    elif not options.header and all(is_number(c) for cells in body for c in cells[:2] if c):
        # Zero-based IDs can form the same row: often with two columns, rarely with more.
        has_user_0 = not body or any(cells[0] == "0" for cells in body)
        if has_user_0 and width == 2:
            return None
        if has_user_0 or width == 2:
            raise CfsqlError(
                f"{label} starts with {', '.join(first.cells)}, which may number its columns.\n"
                f"Specify {format_option('header', 'yes')} if it does, or"
                f" {format_option('header', 'no')} if that row is data."
            )
    return GridLayout([""] * (width - index_width), first.line, index_width)


def _is_row_index(cells: list[str]) -> bool:
    """Return True for integers that are distinct, or that restart for each concatenated frame."""
    if not all(map(str.isdecimal, cells)):
        return False
    steps = [int(cell) - int(above) for above, cell in pairwise(cells)]
    return len(set(cells)) == len(cells) or (0 not in steps and 2 * steps.count(1) > len(steps))


def _has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))


def _is_table_header(first: Row, below: list[Row], options: ReadOptions) -> bool:
    """Return True if `first` has no number, and a role name or a word above numbers or codes."""
    if any(map(is_number, first.cells)):
        return False
    has_digits = _has_digit("".join(first.cells))
    if not below:
        return count_role_names(first.cells, options) > 0 and not has_digits
    for index, cell in enumerate(first.cells):
        values = [row.cells[index] for row in below if any(row.cells[index : index + 1])]
        if cell and values and all(map(is_number, values)):
            return True
        if cell and values and not _has_digit(cell) and cell not in values:
            has_codes = all(map(_has_digit, values)) and not has_digits
            if has_codes or (count_role_names([cell], options) and not _has_digit(first.cells[0])):
                return True
    return False


def _is_matrix_header(first: Row, below: list[Row], options: ReadOptions, label: str) -> bool:
    """Return True if `first` has item IDs. Numeric IDs must be distinct integers, with no blank."""
    corner, *items = first.cells
    if not any(row.cells[-1] for row in (first, *below)):  # a delimiter ends each line
        items = items[:-1]
    blanks = {"", "NA", "NaN", "nan", *options.missing}
    if any(cell not in blanks and not is_number(cell) for cell in items):
        return True
    if len(set(items)) < len(items) or not all(map(str.isdecimal, items)):
        return False
    if not corner or (all(is_number(row.cells[0]) for row in below) and not is_number(corner)):
        return True
    if rank_name_match(corner, "user") is not None or count_role_names([corner], options):
        return True
    raise CfsqlError(
        f"{label} starts with a row that may be item ids or ratings.\n"
        f"Specify {format_option('header', 'yes')} for ids, or {format_option('header', 'no')} for"
        " ratings."
    )
