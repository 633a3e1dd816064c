"""Sheet selection, and merged cells, formulas, errors and long integers in workbooks."""

from datetime import datetime
from zipfile import ZipFile

import openpyxl
import pytest
from openpyxl.styles import Font

from cfsql.errors import CfsqlError
from tests.sources.reader_support import (
    format_ods_cell,
    format_ods_row,
    read_cells,
    use_shared_workspace,  # noqa: F401
    write_ods,
)

NAMES = ["user_id", "item_id", "rating", "timestamp"]
ROWS = [
    (1, "007", 4.5, datetime(2024, 1, 31, 9, 30)),
    (2, "café", 3.0, datetime(2024, 2, 1, 21, 0)),
    (1, "7", 1.0, datetime(2024, 3, 2, 0, 0)),
]
RATING_ROWS = [(1 + n // 4, 10 + n % 7, 1 + n % 5) for n in range(40)]
RATING_CELLS = [tuple(map(str, row)) for row in RATING_ROWS]


@pytest.fixture
def workbook(tmp_path):
    """A function that writes sheets, calls `edit` on the last one, and applies `xml_replacement`."""

    def write_workbook(edit=lambda sheet: None, xml_replacement=(b"", b""), **sheets):
        book, path = openpyxl.Workbook(), tmp_path / "a.xlsx"
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        edit(sheet)
        book.save(tmp_path / "original")
        with ZipFile(tmp_path / "original") as original, ZipFile(path, "w") as archive:
            for name in original.namelist():
                archive.writestr(
                    name, original.read(name).replace(b" />", b"/>").replace(*xml_replacement)
                )
        return path

    return write_workbook


def test_offset_table_is_read_and_notes_sheet_is_skipped(stage_source, workbook):
    table = [[None, "Ratings"], [], *([None, *row] for row in [NAMES, *ROWS])]
    path = workbook(lambda sheet: sheet.merge_cells("B1:E2"), notes=[["Read me"]], data=table)
    assert stage_source(path.rename(path.with_suffix(".xls")))[1] == ROWS


def test_two_sheets_with_tables_require_a_sheet_name(stage_source, workbook):
    path = workbook(old=[NAMES, ROWS[0]], new=[NAMES, *ROWS[1:]])
    with pytest.raises(CfsqlError, match=r"a\.xlsx#old"):
        stage_source(path)
    assert stage_source([f"{path}#old", f"{path}#new"])[1] == ROWS


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_hidden_sheet_is_read_only_by_name(workspace, workbook, state):
    def hide_sheet(sheet):
        sheet.sheet_state = state

    path = workbook(hide_sheet, current=[["who", "what"], (1, 2)], old=[NAMES[:2], (3, 4)])
    assert read_cells(workspace, path)[1] == [("1", "2")]
    assert read_cells(workspace, f"{path}#old")[1] == [("3", "4")]
    with pytest.raises(CfsqlError, match=r"old \(hidden\)(?s:.*)#old"):
        read_cells(workspace, workbook(hide_sheet, notes=[["Read me"]], old=[NAMES[:2], (3, 4)]))


def test_ods_merges_and_long_ids_follow_repeated_rows_and_columns(workspace, tmp_path):
    margin = '<table:table-cell table:number-columns-repeated="2"/>'
    covered, span = "<table:covered-table-cell/>", 'table:number-rows-spanned="3"'
    rows = [
        format_ods_row(margin, repeat_count=4),
        format_ods_row(margin, format_ods_cell("user_id"), format_ods_cell("item_id")),
        format_ods_row(margin, format_ods_cell("ann", span), format_ods_cell(2**53 + 1)),
        format_ods_row(margin, covered, format_ods_cell(7), repeat_count=2),
        format_ods_row(margin, "<table:table-cell/>", format_ods_cell(8)),
        format_ods_row(margin, repeat_count=1_000_000),
    ]
    notes = format_ods_row(format_ods_cell("Read me", 'table:number-rows-spanned="20"'))
    path = write_ods(tmp_path / "a.ods", notes=notes, data="".join(rows))
    assert read_cells(workspace, path)[1] == [
        ("ann", str(2**53 + 1)),
        ("ann", "7"),
        ("ann", "7"),
        (None, "8"),
    ]


def test_error_cell_is_a_blank_id(stage_source, workbook, caplog):
    _, rows = stage_source(
        workbook(data=[NAMES[:3], ("#N/A", 10, 4), *RATING_ROWS, (1, "#REF!", 4)])
    )
    assert [row[:3] for row in rows] == RATING_ROWS
    assert "left out 2 rows" in caplog.text


def test_merged_cell_value_applies_to_all_its_rows(workspace, workbook):
    def merge_user_cells(sheet):
        for top in range(2, 42, 4):
            sheet.merge_cells(f"A{top}:A{top + 3}")

    assert (
        read_cells(workspace, workbook(merge_user_cells, data=[NAMES[:3], *RATING_ROWS]))[1]
        == RATING_CELLS
    )


def test_distant_cell_exceeds_the_limit_only_if_it_has_a_value(workspace, workbook):
    table = [NAMES[:3], *RATING_ROWS]
    path = workbook(lambda sheet: setattr(sheet["XFD8000"], "font", Font(bold=True)), data=table)
    assert read_cells(workspace, path)[1] == RATING_CELLS
    with pytest.raises(CfsqlError, match="far from the others"):
        read_cells(workspace, workbook(lambda sheet: sheet.cell(8000, 16384, "x"), data=table))


def test_long_ids_are_not_rounded(stage_source, workbook):
    path = workbook(
        xml_replacement=(b"<v>77", b"<v>900719925474099"), data=[NAMES[:2], (772, 1), (773, 1)]
    )
    assert [row[0] for row in stage_source(path)[1]] == [2**53, 2**53 + 1]


@pytest.mark.parametrize("value_xml", [b"<v/>", b"", b"<v>0</v>"])
@pytest.mark.parametrize("column", [0, 2])
def test_formulas_with_no_value_raise_an_error_naming_the_column(
    stage_source, workbook, column, value_xml
):
    rows = [[*row[:column], "=1+2", *row[column + 1 :]] for row in RATING_ROWS]
    with pytest.raises(CfsqlError, match=f"{NAMES[column]} has formulas"):
        stage_source(workbook(xml_replacement=(b"<v/>", value_xml), data=[NAMES[:3], *rows]))


def test_formulas_with_a_value_are_read(workspace, workbook):
    path = workbook(xml_replacement=(b"<v/>", b"<v>3</v>"), data=[NAMES[:3], (1, 2, "=1+2")])
    assert read_cells(workspace, path)[1] == [("1", "2", "3")]


def test_formulas_in_a_total_or_an_unused_column_are_ignored(stage_source, workbook):
    table = [
        [*NAMES[:3], "total"],
        *([*row, "=1+2"] for row in RATING_ROWS),
        ["Total", "", "=SUM(C2:C41)"],
    ]
    assert [row[:3] for row in stage_source(workbook(data=table))[1]] == RATING_ROWS


@pytest.mark.parametrize("rows", [[], [NAMES]])
def test_empty_sheet_adds_no_rows(stage_source, workbook, write_file, rows):
    assert stage_source([workbook(data=rows), write_file("1,2,3\n")])[1] == [(1, 2, 3, None)]
