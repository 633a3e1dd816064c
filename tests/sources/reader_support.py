"""Helpers for the tests of readers, which need neither column detection nor value parsing."""

from zipfile import ZipFile

import pytest

from cfsql.sources import ReadOptions
from cfsql.sources.readers import FileInput
from cfsql.sources.readers.discovery import find_inputs
from cfsql.sources.scanning import read_all_columns


@pytest.fixture(name="workspace")
def use_shared_workspace(shared_workspace):
    """Import this to give all tests of a module one workspace."""
    return shared_workspace


def read_cells(workspace, source, con=None, **options):
    """Return the column names and the rows of `source`, at a tenth of the cost of staging it."""
    table, rows = read_all_columns(workspace, source, ReadOptions(**options), con)
    return table.column_names, workspace.con.table(rows).fetchall()


def find_paths(workspace, source):
    inputs = find_inputs(workspace, source, None)
    return [each.path if isinstance(each, FileInput) else None for each in inputs]


def format_ods_cell(value, attributes=""):
    if isinstance(value, str):
        return f'<table:table-cell {attributes} office:value-type="string"><text:p>{value}</text:p></table:table-cell>'
    return f'<table:table-cell {attributes} office:value-type="float" office:value="{value}"/>'


def format_ods_row(*cells, repeat_count=1):
    return f'<table:table-row table:number-rows-repeated="{repeat_count}">{"".join(cells)}</table:table-row>'


def write_ods(path, **rows_by_sheet):
    tables = "".join(
        f'<table:table table:name="{name}">{rows}</table:table>'
        for name, rows in rows_by_sheet.items()
    )
    with ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f"<office:spreadsheet>{tables}</office:spreadsheet>")
    return path
