"""Scans inputs into the workspace: the role columns of events, or all columns of other sources.

A later batch falls back on the first source's options, where its own layout is not enough.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from cfsql.db.connection import Connection
from cfsql.db.templates import ENTITY_TYPES, Sql, TableName, add_column_aliases, quote_identifier
from cfsql.db.workspace import Workspace
from cfsql.errors import CfsqlError
from cfsql.sources.attribute_types import render_attributes
from cfsql.sources.cells import ScannedTable, scan_source_table
from cfsql.sources.columns.inference import MAX_POSITIONAL_COLUMNS
from cfsql.sources.columns.mapping import ROLES, find_column, may_have_role, rank_columns_by_name
from cfsql.sources.columns.names import is_id_name
from cfsql.sources.columns.selection import choose_id_columns
from cfsql.sources.ids import (
    get_declared_id_type,
    infer_id_type,
    render_as_id,
    render_as_text,
    validate_exact_ids,
)
from cfsql.sources.options import DetectedFormat, ReadOptions
from cfsql.sources.readers import FileInput, StoreInput, TableInput, describe_inputs, open_input
from cfsql.sources.readers.discovery import find_inputs
from cfsql.sources.readers.typed import open_parquet
from cfsql.sources.store_format import create_snapshot
from cfsql.sources.table import SourceTable, define_view, get_view_column, translate_read_errors


def scan_input(
    workspace: Workspace, source: TableInput, options: ReadOptions, earlier: DetectedFormat | None
) -> ScannedTable | None:
    """Return the scanned events of `source`, or None if it has no rows."""
    keys = [value.key for value in source.partition] if isinstance(source, FileInput) else []

    def scan(options: ReadOptions) -> ScannedTable | None:
        with translate_read_errors(source.label):
            table, options = _open_table(workspace, source, options, earlier or DetectedFormat())
            return None if table.is_empty() else scan_source_table(table, options, earlier, keys)

    stored_format = earlier if isinstance(source, FileInput) else None  # only files have encodings
    return read_with_stored_encoding(scan, options, stored_format)


def read_with_stored_encoding[T](
    read: Callable[[ReadOptions], T], options: ReadOptions, earlier: DetectedFormat | None
) -> T:
    """Try UTF-8 before the first source's encoding, which might decode it wrongly with no error."""
    fallback = earlier.complete_options(options, "encoding") if earlier else options
    if fallback != options:
        with suppress(CfsqlError):
            return read(options)
    return read(fallback)


def _open_table(
    workspace: Workspace, source: TableInput, options: ReadOptions, earlier: DetectedFormat
) -> tuple[SourceTable, ReadOptions]:
    """Return the table and its options: `options` if they suffice, else completed by `earlier`."""
    stored = earlier.complete_options(options, "delimiter", "header", "wide", "skip_col")
    if stored.wide:
        stored = earlier.complete_options(stored, "user_col")
    # Column names help to find the header, and keep a text column from being skipped.
    hinted = earlier.complete_options(stored, *(f"{role}_col" for role in ROLES))
    if not isinstance(source, FileInput) or hinted == options:
        table = open_input(workspace, source, hinted, partial(may_have_role, options=hinted))
        return table, options if _is_self_describing(table, options, earlier) else stored
    with suppress(CfsqlError), translate_read_errors(source.label):
        table = open_input(workspace, source, options)
        if _is_self_describing(table, options, earlier):
            return table, options
    return open_input(workspace, source, hinted), stored


def _is_self_describing(table: SourceTable, options: ReadOptions, earlier: DetectedFormat) -> bool:
    """Return True if the user and item columns are found without the first source's layout."""
    names = (options.get_column(r) or earlier.column_names.get(r, "") for r in ENTITY_TYPES)
    if all(find_column(table, name) is not None for name in names):
        return True
    users, items = (rank_columns_by_name(table, role, {}) for role in ENTITY_TYPES)
    if not earlier.options.get("wide"):
        return bool(users and items)
    headers = table.column_names
    if options.item_col or (not table.has_header and 1 < len(headers) <= MAX_POSITIONAL_COLUMNS):
        return True
    # A matrix may have an item whose title is a name for items, such as Game.
    return bool(users) and any(len(headers) <= len(ROLES) or is_id_name(headers[i]) for i in items)


def read_all_columns(
    workspace: Workspace, source: Any, options: ReadOptions, con: Connection | None
) -> tuple[SourceTable, Sql]:
    """Return the first table of `source`, and a view of the rows of all its tables."""
    inputs = find_inputs(workspace, source, con)
    first_table, queries = None, []
    for each in inputs:
        with translate_read_errors(each.label):
            if isinstance(each, StoreInput):
                parts = create_snapshot(workspace, each.directory)
                tables = [open_parquet(workspace, part.path, each.label) for part in parts]
            else:
                tables = [open_input(workspace, each, options)]
            for table in (table for table in tables if not table.is_empty()):
                first_table = first_table or table
                rows = table.view if table.is_typed else _spill_trimmed_rows(table)
                queries.append(f"SELECT * EXCLUDE (position) FROM {rows}")
                _validate_same_columns(table, first_table)
    if not first_table:
        raise CfsqlError(f"{describe_inputs(inputs)} has no rows.")
    return first_table, define_view(workspace, " UNION ALL ".join(queries))


def _validate_same_columns(table: SourceTable, first: SourceTable) -> None:
    if (table.column_names, table.column_types) != (first.column_names, first.column_types):
        raise CfsqlError(
            f"{table.label} and {first.label} have different columns.\n"
            "Specify files with the same column names and types."
        )


def _spill_trimmed_rows(table: SourceTable) -> Sql:
    """Return a Parquet copy of `table`, with its text trimmed and its blank rows dropped."""
    types = {get_view_column(index): dtype for index, dtype in enumerate(table.column_types)}
    text_columns = [name for name in types if types[name] == "VARCHAR"]
    other_columns = [name for name in types if types[name] != "VARCHAR"]
    # One list for all text columns, since planning is quadratic in the number of expressions.
    texts = f"list_transform([{', '.join(text_columns)}]::VARCHAR[], lambda cell: trim_cell(cell))"
    rows = f"SELECT {', '.join([f'{texts} AS texts', *other_columns])} FROM {table.view}"
    cells = {name: f"texts[{position}]" for position, name in enumerate(text_columns, 1)}
    select_list = ", ".join(f"{cells.get(name, name)} AS {name}" for name in types)
    conditions = ["list_count(texts) > 0", *(f"{name} IS NOT NULL" for name in other_columns)]
    return table.spill_query(f"SELECT {select_list} FROM ({rows}) WHERE {' OR '.join(conditions)}")


def assign_column_names(table: SourceTable, fixed_names: dict[int, str]) -> dict[int, str]:
    """Return a unique name by column index, omitting each column with no name and no values."""
    names, used_names = {}, set(fixed_names.values())
    sample = table.sample_columns() if not all(table.column_names) else None
    for index, header in enumerate(table.column_names):
        if index in fixed_names:
            names[index] = fixed_names[index]
        elif header or not sample or sample[index] or not table.has_header:
            base = header or f"column{index + 1}"
            candidates = (base if number == 1 else f"{base}_{number}" for number in count(1))
            names[index] = next(name for name in candidates if name.lower() not in used_names)
            used_names.add(names[index].lower())
    return names


def stage_pairs(
    workspace: Workspace,
    source: Any,
    name: str,
    options: ReadOptions,
    con: Connection | None = None,
    *,
    id_types: dict[str, str] | None = None,
) -> TableName:
    """Create the view `name` of all rows and columns of `source`, with user_id and item_id."""
    table, rows = read_all_columns(workspace, source, options, con)
    with translate_read_errors(table.label):
        roles = choose_id_columns(table, options)
        names = assign_column_names(table, {roles[role]: f"{role}_id" for role in ENTITY_TYPES})
        attributes = dict.fromkeys(index for index in names if index not in roles.values())
        values = render_attributes(replace(table, view=rows), attributes, options)
        for entity_type in ENTITY_TYPES:
            index = roles[entity_type]
            values[index] = id_column = get_view_column(index)
            declared_type = get_declared_id_type(table, index)
            validate_exact_ids(table, index, add_column_aliases(rows, id=id_column))
            if (id_types or {}).get(entity_type) == "VARCHAR":
                values[index] = render_as_text(id_column, declared_type)
            elif not table.is_typed:
                texts = add_column_aliases(rows, text=id_column)
                values[index] = render_as_id(id_column, infer_id_type(table, index, texts))
        select_list = ", ".join(f"{values[i]} AS {quote_identifier(names[i])}" for i in names)
        return TableName(define_view(workspace, f"SELECT {select_list} FROM {rows}", Sql(name)))
