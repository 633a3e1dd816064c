"""Reads a sheet of an xlsx, xlsb, xls or ods file with calamine, and from XML what that omits."""

import re
import sys
import zlib
from collections import Counter
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, islice, product
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.parsers import expat
from zipfile import BadZipFile, ZipFile

from cfsql.db.files import read_first_bytes
from cfsql.db.progress import log
from cfsql.db.workspace import Workspace
from cfsql.errors import CfsqlError, import_extra
from cfsql.sources.columns.mapping import ROLES
from cfsql.sources.columns.names import normalize_name, rank_name_match
from cfsql.sources.options import ReadOptions
from cfsql.sources.readers.grid import HEADER_SEARCH_ROWS, Row, count_role_names, detect_layout
from cfsql.sources.readers.validation import (
    MAX_SHEET_CELLS,
    MAX_WORKBOOK_BYTES,
    validate_column_count,
    validate_decompressed_size,
)
from cfsql.sources.table import SAMPLE_ROWS, SourceTable, format_excerpt

type Cell = tuple[int, int]  # zero-based row and column

_MAX_SUMMARY_FORMULAS = 3  # in one column: its sum, count and mean
_MAX_UNCOUNTED_STRING_BYTES = 100  # about the XML of the cell itself, which is counted already
_CELL_BYTES = 32  # calamine's memory for a cell, without its text
_CHUNK_BYTES = 1 << 20
_ARCHIVE_ERRORS = (BadZipFile, zlib.error, EOFError, RuntimeError, expat.ExpatError, ValueError)
_LONG_INTEGER = re.compile(r"-?\d{16,}")  # a double may round it
_XLSX_CELL = rb'<(?:\w+:)?c\b([^>]*?\br="([A-Z]+)(\d+)"[^>]*)(?<!/)>\s*'
_XLSX_LONG_INTEGER = re.compile(_XLSX_CELL + rb"<(?:\w+:)?v>(-?\d{16,})<")
_XLSX_FORMULA = re.compile(
    _XLSX_CELL + rb"<(?:\w+:)?f\b[^>]*(?:/>|>[^<]*<[^>]*>)\s*(<(?:\w+:)?v\b[^>]*>([^<]*))?"
)
_SHARED_STRING = re.compile(rb"<(?:\w+:)?si\b[^<>]*?(?:/>|>.*?(?:</(?:\w+:)?si>|\Z))", re.DOTALL)
_STRING_REFERENCE = re.compile(rb't="s"[^<>]{0,99}>\s*<(?:\w+:)?v>(\d+)')


def open_sheet(
    workspace: Workspace,
    path: Path,
    label: str,
    sheet_name: str | None,
    options: ReadOptions,
    compressed_bytes: int,
) -> SourceTable:
    calamine = import_extra("python_calamine", "excel")
    try:
        ods = _inspect_archive(path, label, compressed_bytes)
        with path.open(
            "rb"
        ) as file:  # with a path, calamine would infer the format from its suffix
            workbook = calamine.CalamineWorkbook.from_filelike(file)
        is_visible = {
            each.name: each.visible == calamine.SheetVisibleEnum.Visible
            for each in workbook.sheets_metadata
            if each.typ == calamine.SheetTypeEnum.WorkSheet
        }
        sheets = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=not ods)
            for name in is_visible
            if name == sheet_name or (sheet_name is None and is_visible[name])
        }
    except (calamine.CalamineError, *_ARCHIVE_ERRORS) as error:
        if "Cell limit" in str(error):
            raise CfsqlError(
                f"{label} has a value far from the others, which puts a sheet over the limit of"
                f" {MAX_SHEET_CELLS:,} cells.\n"
                "Clear the cells to the right of the table and below it."
            ) from error
        raise CfsqlError(
            f"{label} is a zip archive, or a damaged workbook, or has a password.\n"
            "Unzip it, or save it again."
        ) from error
    if sheet_name is None or sheet_name not in sheets:
        sheet_name = _choose_sheet(sheets, is_visible, label, options)
    sheet, ods_sheet = sheets[sheet_name], ods.sheets[sheet_name] if ods else None
    validate_column_count(sheet.width, label, wide=options.wide)
    integers, formulas = _find_xlsx_corrections(path, sheet_name)
    for row_range, column_range, digits in ods_sheet.long_integers if ods_sheet else ():
        integers |= dict.fromkeys(product(row_range, column_range), digits)
    rows = list(_read_rows(sheet, integers | dict.fromkeys(formulas, "")))
    _fill_merged_cells(rows, ods_sheet.merged_ranges if ods_sheet else sheet.merged_cell_ranges)
    # The table may start in any column.
    left = min((next(i for i, cell in enumerate(row.cells) if cell) for row in rows), default=0)
    rows = [Row(line, cells[left:]) for line, cells in rows]
    head_rows = rows[:SAMPLE_ROWS]
    layout = detect_layout(head_rows, options, label)
    counts = Counter(i - left - layout.index_width for row, i in formulas if row >= layout.skip)
    _validate_formulas(counts, layout.column_names, len(rows) - 1, label, options)
    return layout.build_table(
        workspace, label, head_rows, lambda consume: consume(iter(rows)), row_noun="row"
    )


def _choose_sheet(
    sheets: dict[str, Any], is_visible: dict[str, bool], label: str, options: ReadOptions
) -> str:
    """Return the only one of `sheets` that has a table. Those that name roles take precedence."""
    heads = {name: list(islice(_read_rows(sheets[name], {}), SAMPLE_ROWS)) for name in sheets}
    hidden = [name for name in is_visible if not is_visible[name]]
    tables = [name for name in heads if sum(row.value_count > 1 for row in heads[name]) > 1]
    tables_with_roles = [
        name
        for name in tables
        if any(count_role_names(row.cells, options) > 1 for row in heads[name][:HEADER_SEARCH_ROWS])
    ]
    candidates = tables_with_roles or tables or ([] if hidden else list(heads)[:1])
    if len(candidates) == 1:
        return candidates[0]
    names = (name if is_visible[name] else f"{name} (hidden)" for name in is_visible)
    example = next(iter([*candidates, *hidden, *is_visible]), "")
    raise CfsqlError(
        f"{label} has the sheets {format_excerpt(', '.join(names), 200)}.\n"
        f"Specify one after the path, as in '{label.split('#')[0]}#{format_excerpt(example)}'."
    )


def _read_rows(sheet: Any, corrections: dict[Cell, str]) -> Iterator[Row]:
    """Yield the non-blank rows. calamine returns an error cell, such as #N/A, as a blank."""
    for index, values in enumerate(sheet.to_python(skip_empty_area=False)):
        cells = [corrections.get((index, i), _format_cell(value)) for i, value in enumerate(values)]
        if any(cells):
            yield Row(index + 1, cells)


def _format_cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value).strip()
    # An exponent marks a double that may have lost digits, so that it is not read as an exact ID.
    return f"{value:.16e}" if abs(value) >= 2**53 else str(value).removesuffix(".0")


def _fill_merged_cells(rows: list[Row], merged_ranges: list[tuple[Cell, Cell]]) -> None:
    """Copy the value of each merged range, which only its first row stores, to its other rows."""
    cells_by_line = dict(rows)
    for (top, index), (bottom, _) in merged_ranges:
        top_cells = cells_by_line.get(top + 1, [])
        if index < len(top_cells):
            for line in range(top + 2, min(bottom + 1, rows[-1].line) + 1):
                if line in cells_by_line:
                    cells_by_line[line][index] = top_cells[index]


def _validate_formulas(
    counts: Counter[int], names: list[str], row_count: int, label: str, options: ReadOptions
) -> None:
    """Raise if formulas with no value, counted by column, fill a needed column. Otherwise warn."""
    for index, name in enumerate(names):
        column = format_excerpt(name) or f"column {index + 1}"
        problem = f"{label}: {column} has formulas with no value"
        is_filled = counts[index] > min(_MAX_SUMMARY_FORMULAS, row_count / 2)
        if is_filled and _is_column_needed(index, names, options):
            raise CfsqlError(f"{problem}.\nOpen it in a spreadsheet, recalculate, and save it.")
        if counts[index]:
            log.warning(f"{problem}, which are read as blank.")


def _is_column_needed(index: int, names: list[str], options: ReadOptions) -> bool:
    """Return True if an option selects the column, or its name is the best match for a role."""
    for role in ROLES:
        ranks = [rank_name_match(name, role) for name in names]
        if requested := options.get_column(role):
            if normalize_name(requested) in (normalize_name(names[index]), str(index + 1)):
                return True
        elif ranks[index] == min((rank for rank in ranks if rank is not None), default=-1):
            return True
    return options.wide or not any(names)


def _inspect_archive(path: Path, label: str, compressed_bytes: int) -> _OdsStructure | None:
    """Validate a zipped workbook's size before calamine loads it. Return an ods's structure."""
    if not _is_zip_archive(path):
        return None
    with ZipFile(path) as archive:
        for byte_count in accumulate(map(len, _read_all_chunks(archive))):
            _validate_workbook_size(byte_count, compressed_bytes, label)
        if "content.xml" not in archive.namelist():
            _validate_workbook_size(_count_shared_string_bytes(archive), compressed_bytes, label)
            return None
        ods = _OdsStructure(archive)
    _validate_workbook_size(ods.expanded_bytes, compressed_bytes, label)
    return ods


def _read_all_chunks(archive: ZipFile) -> Iterator[bytes]:
    """Decompress each member in full: zipfile stops at its declared size, but calamine does not."""
    for member in map(copy, archive.infolist()):
        member.file_size = sys.maxsize
        with archive.open(member) as stream:
            yield from iter(partial(stream.read, _CHUNK_BYTES), b"")


def _count_shared_string_bytes(archive: ZipFile) -> int:
    """Return the size of an xlsx file's shared strings, once for each cell that refers to one."""
    names = [name for name in archive.namelist() if name.lower().endswith(".xml")]
    sizes = {
        str(index).encode(): entry.end() - entry.start()
        for name in names
        if name.lower() == "xl/sharedstrings.xml"
        for index, entry in enumerate(_SHARED_STRING.finditer(archive.read(name)))
    }
    if max(sizes.values(), default=0) <= _MAX_UNCOUNTED_STRING_BYTES:
        return 0
    return sum(
        sizes.get(reference[1], 0)
        for name in names
        for reference in _STRING_REFERENCE.finditer(archive.read(name))
    )


def _is_zip_archive(path: Path) -> bool:
    """Test the first bytes: `zipfile.is_zipfile` accepts an xls that embeds a zipped theme."""
    return read_first_bytes(path, 2) == b"PK"


def _validate_workbook_size(byte_count: int, compressed_bytes: int, label: str) -> None:
    validate_decompressed_size(byte_count, compressed_bytes, label)
    if byte_count > MAX_WORKBOOK_BYTES:
        raise CfsqlError(
            f"{label} has a decompressed size of {byte_count:,} bytes, over the limit of"
            f" {MAX_WORKBOOK_BYTES:,} for a workbook.\nSave its rows as CSV or Parquet."
        )


def _find_xlsx_corrections(path: Path, sheet_name: str) -> tuple[dict[Cell, str], list[Cell]]:
    """Return the integers that a double would round, and the formulas with no stored value."""
    if not _is_zip_archive(path):
        return {}, []
    with ZipFile(path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return {}, []
        workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        sheet = next(e for e in workbook.iterfind(".//{*}sheet") if e.get("name") == sheet_name)
        link_id = next(value for key, value in sheet.items() if key.endswith("}id"))
        target = next(link.attrib["Target"] for link in links if link.get("Id") == link_id)
        xml = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    integers = {
        _parse_cell_reference(letters, row): digits.decode()
        for _, letters, row, digits in _XLSX_LONG_INTEGER.findall(xml)
    }
    formulas = _XLSX_FORMULA.findall(xml)
    # Some libraries store 0 for every formula, and flag the workbook for recalculation.
    needs_recalculation = workbook.find("{*}calcPr[@fullCalcOnLoad]") is not None
    has_dummy_zeros = needs_recalculation and all(value in (b"", b"0") for *_, value in formulas)
    return integers, [
        _parse_cell_reference(letters, row)
        for attributes, letters, row, value_element, value in formulas
        if (has_dummy_zeros if value else not (value_element and b't="str"' in attributes))
    ]


def _parse_cell_reference(letters: bytes, row: bytes) -> Cell:
    return int(row) - 1, sum((code - 64) * 26**n for n, code in enumerate(letters[::-1])) - 1


@dataclass
class _OdsSheet:
    merged_ranges: list[tuple[Cell, Cell]] = field(default_factory=list)
    long_integers: list[tuple[range, range, str]] = field(default_factory=list)  # rows, columns


class _OdsStructure:
    """The sheets of an ods file, and the size of its values with repeated cells expanded."""

    def __init__(self, archive: ZipFile) -> None:
        self.sheets: dict[str, _OdsSheet] = {}
        self.expanded_bytes = 0
        self._sheet = _OdsSheet()
        self._rows = self._columns = range(0)
        parser = expat.ParserCreate()  # like calamine, match prefixes and not namespaces
        parser.StartElementHandler = self._start_element
        parser.CharacterDataHandler = self._count_text
        with archive.open("content.xml") as content:
            parser.ParseFile(content)

    def _start_element(self, name: str, attributes: dict[str, str]) -> None:
        if name == "table:table":
            self._sheet = self.sheets.setdefault(attributes.get("table:name", ""), _OdsSheet())
            self._rows = range(0)
        elif name == "table:table-row":
            self._rows = _get_next_range(self._rows, attributes.get("table:number-rows-repeated"))
            self._columns = range(0)
        elif name in ("table:table-cell", "table:covered-table-cell"):
            repeat_count = attributes.get("table:number-columns-repeated")
            self._columns = _get_next_range(self._columns, repeat_count)
            if "office:value-type" in attributes:
                self._add_value(attributes)

    def _add_value(self, attributes: dict[str, str]) -> None:
        rows, columns = self._rows, self._columns
        self.expanded_bytes += len(rows) * len(columns) * _CELL_BYTES
        if (row_span := int(attributes.get("table:number-rows-spanned", 1))) > 1:
            bottom = rows.start + row_span - 1
            self._sheet.merged_ranges.append(((rows.start, columns.start), (bottom, columns.start)))
        if _LONG_INTEGER.fullmatch(digits := attributes.get("office:value", "")):
            self._sheet.long_integers.append((rows, columns, digits))

    def _count_text(self, text: str) -> None:
        self.expanded_bytes += len(self._rows) * len(self._columns) * len(text.strip())


def _get_next_range(previous: range, repeat_count: str | None) -> range:
    return range(previous.stop, previous.stop + int(repeat_count or 1))
