"""Reads delimited text. A file that DuckDB's strict parser rejects is first rewritten as CSV."""

import csv
import mmap
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import Any

from cfsql.db.workspace import Workspace
from cfsql.errors import CfsqlError, format_option
from cfsql.sources.columns.names import is_number
from cfsql.sources.options import ReadOptions
from cfsql.sources.readers.grid import (
    HEADER_SEARCH_ROWS,
    CsvParseError,
    GridLayout,
    Row,
    build_blocks_error,
    count_role_names,
    detect_layout,
)
from cfsql.sources.readers.validation import (
    MAX_LINE_BYTES,
    format_conversion_hint,
    validate_column_count,
)
from cfsql.sources.table import SAMPLE_ROWS, SourceTable

# Of two with equal scores, the first wins. \x01 is the default of Hive and Athena.
DELIMITERS = ("\x01", "::", "\t", ";", "|", ",", " ")
_SPACE_WEIGHT = 0.4  # spaces also occur inside names, titles and times, so they need more evidence
_MAX_SAMPLE_CHARACTERS = 1_000_000  # bounds the time of delimiter detection on long lines
_LINE_BREAK = re.compile(rb"[\r\n]")
_SUBSTITUTE_DELIMITER = "\x1f"  # for one of several characters, which the csv module rejects


def open_delimited(
    workspace: Workspace, path: Path, label: str, options: ReadOptions
) -> SourceTable:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    read_lines = partial(_read_lines, path, label)
    sample = list(_sample_lines(read_lines()))
    delimiter = _parse_delimiter_option(options) or _detect_delimiter(sample, options)

    def process_rows[T](consume: Callable[[Iterator[Row]], T]) -> T:
        """Return `consume(rows)` under the first quoting dialect that parses the file."""
        errors = []
        for lines, quoting in _iterate_dialects(read_lines, delimiter, sample):
            try:
                return consume(_parse_rows(lines, delimiter, label, strict=True, quoting=quoting))
            except CsvParseError as error:
                errors.append(error)
        raise max(errors, key=lambda error: error.line)  # of the dialect that parsed the most

    head_rows = process_rows(lambda rows: _read_head_rows(rows, label, options))
    layout = detect_layout(head_rows, options, label)
    if not options.wide:
        _validate_not_item_lists(head_rows, layout, delimiter, label)
    # DuckDB skips rows, not lines, so a line break in a title or a header would lose data.
    skipped = "".join(cell for row in head_rows if row.line <= layout.skip for cell in row.cells)
    can_scan = not ("\n" in skipped or '"' in skipped or _may_have_long_line(path))
    table = layout.build_table(
        workspace,
        label,
        head_rows,
        process_rows,
        row_noun="line",
        scan=layout.render_scan(path, delimiter, layout.skip) if can_scan else None,
        may_be_truncated=not _has_final_line_break(path),
    )
    return replace(table, has_semicolon_delimiter=delimiter == ";")


def _sample_lines(lines: Iterable[str]) -> Iterator[str]:
    character_count = 0
    for line in islice(lines, SAMPLE_ROWS):
        yield line
        if (character_count := character_count + len(line)) > _MAX_SAMPLE_CHARACTERS:
            return


def _read_head_rows(rows: Iterable[Row], label: str, options: ReadOptions) -> list[Row]:
    """Return the first SAMPLE_ROWS of `rows`. Raise as soon as one has too many columns."""
    head_rows = []
    for row in islice(rows, SAMPLE_ROWS):
        validate_column_count(len(row.cells), label, wide=options.wide)
        head_rows.append(row)
    return head_rows


def _may_have_long_line(path: Path) -> bool:
    """Return True if a line may exceed DuckDB's buffer, which silently drops such a last line.

    A line of MAX_LINE_BYTES covers an aligned block of half that size, so it is enough to look
    for the first line break of each block.
    """
    block_bytes = MAX_LINE_BYTES // 2
    if (file_bytes := path.stat().st_size) < MAX_LINE_BYTES:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return not all(
            _LINE_BREAK.search(content, start, start + block_bytes)
            for start in range(0, file_bytes - block_bytes + 1, block_bytes)
        )


def _has_final_line_break(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 1, 0))
        return bool(_LINE_BREAK.match(file.read()))


def _read_lines(path: Path, label: str) -> Iterator[str]:
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE_BYTES), ""), 1):
            try:
                byte_count = len(line.encode())
            except UnicodeEncodeError as error:
                byte = ord(line[error.start]) & 0xFF
                raise CfsqlError(
                    f"{label}, line {number:,}, is not UTF-8 text (byte 0x{byte:02X}).\n"
                    f"Specify its encoding, such as {format_option('encoding', 'windows-1252')} or"
                    f" {format_option('encoding', 'utf-16')}."
                ) from None
            if byte_count >= MAX_LINE_BYTES:
                raise CfsqlError(
                    f"{label}, line {number:,}, is over the limit of {MAX_LINE_BYTES:,} bytes.\n"
                    "Write one rating per line, or save the file as Parquet."
                )
            yield line


def _parse_rows(
    lines: Iterable[str], delimiter: str, label: str = "", **dialect: Any
) -> Iterator[Row]:
    """Yield the non-blank rows, with trimmed cells. `dialect` is passed to `csv.reader`."""
    lines, csv_delimiter = (line.strip(" \n") + "\n" for line in lines), delimiter
    if len(delimiter) > 1:
        csv_delimiter = _SUBSTITUTE_DELIMITER
        lines = (line.replace(delimiter, csv_delimiter) for line in lines)
    reader = csv.reader(lines, delimiter=csv_delimiter, skipinitialspace=True, **dialect)
    line_number = 0
    try:
        for cells in reader:
            line_number = reader.line_num
            cells = [cell.replace(_SUBSTITUTE_DELIMITER, delimiter).strip() for cell in cells]
            if any(cells):
                yield Row(line_number, cells)
    except csv.Error as error:
        if dialect.get("strict"):
            raise CsvParseError(
                label,
                line_number + 1,
                "has a quote that is not closed at the end of its field.\n"
                'Close it, and write a quote inside a quoted field as "".',
            ) from error


def _iterate_dialects(
    read_lines: Callable[[], Iterator[str]], delimiter: str, sample: list[str]
) -> Iterator[tuple[Iterator[str], int]]:
    """Yield (lines, quoting) for standard CSV, then for backslash escapes or for no quoting."""
    yield read_lines(), csv.QUOTE_MINIMAL
    if delimiter in ",;" or sum('"' in line for line in sample) > max(len(sample) / 2, 5):
        yield (line.replace('\\"', '""') for line in read_lines()), csv.QUOTE_MINIMAL
    else:
        yield read_lines(), csv.QUOTE_NONE


def _parse_delimiter_option(options: ReadOptions) -> str | None:
    delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(options.delimiter or "")
    delimiter = delimiter or options.delimiter
    if delimiter and (len(delimiter.encode()) > 4 or set(delimiter) & set('"\r\n')):
        raise CfsqlError(
            f"{format_option('delimiter')} must be tab, space, or up to 4 bytes with no quote or"
            f" line break; got {delimiter!r}."
        )
    return delimiter


def _detect_delimiter(sample: list[str], options: ReadOptions) -> str:
    """Return the delimiter that yields role names, or else the most lines of equal width.

    DuckDB's sniffer detects neither :: nor spaces, and one title or short line can mislead it.
    """

    def score_delimiter(delimiter: str) -> tuple[bool, float, int]:
        is_space = delimiter == " "
        lines = (line for line in sample if delimiter in line)
        rows = [row.cells for line in lines for row in _parse_rows([line], delimiter)]
        widths = Counter(len(cells) for cells in rows if len(cells) > 1)
        ((width, line_count),) = widths.most_common(1) or [(0, 0)]
        has_header = (
            not is_space and width and delimiter in sample[0] and not re.search(r"\d", sample[0])
        )
        if has_header and len(rows[0]) == max(widths):
            line_count = widths.total()  # including the rows that omit trailing fields
        has_role_names = any(
            count_role_names(cells, options) >= (max(2, len(cells)) if is_space else 2)
            for cells in rows[:HEADER_SEARCH_ROWS]
        )
        return has_role_names, line_count * (_SPACE_WEIGHT if is_space else 1), width

    scores = {delimiter: score_delimiter(delimiter) for delimiter in DELIMITERS}
    best = max(scores, key=scores.__getitem__)
    return best if scores[best][1] else ","


def _validate_not_item_lists(
    head_rows: list[Row], layout: GridLayout, delimiter: str, label: str
) -> None:
    """Raise if over a tenth of the lines, excluding titles and footnotes, differ in width."""
    skip = layout.skip if any(layout.column_names) else 0
    rows = [row for row in head_rows if row.line > skip and not row.cells[0].startswith("#")]
    if not rows:
        return
    modal_width = mode(len(row.cells) for row in rows)
    data_indexes = [i for i, row in enumerate(rows) if len(row.cells) >= min(modal_width, 3)]
    rows = rows[data_indexes[0] : data_indexes[-1] + 1]
    widths = Counter(len(row.cells) for row in rows)
    if len(rows) - widths[modal_width] <= max(2, len(rows) / 10):
        return
    if skip and not (len(layout.column_names) <= 2 < max(widths)):  # such as the header user,items
        return
    if set(widths) == {1, modal_width} and modal_width > 2:
        raise build_blocks_error(label, next(row for row in rows if len(row.cells) == 1))
    first_cells = {row.cells[0] for row in rows}
    last_cells = {row.cells[-1] for row in rows if row.cells[1:] and not is_number(row.cells[-1])}
    if first_cells & last_cells or 1 in widths or len(widths) > 2:  # else a blank field is omitted
        conversion, content = "baskets", "one basket of items"
        if len(first_cells) == len(rows) and not first_cells & last_cells:
            conversion, content = "adjacency", "a user and then their items"
        raise CfsqlError(
            f"{label} is not a table: its lines differ in length, from {min(widths)} to"
            f" {max(widths)} fields, as if each were {content}.\n"
            + format_conversion_hint(conversion, label, delimiter=delimiter, skip=skip)
        )
