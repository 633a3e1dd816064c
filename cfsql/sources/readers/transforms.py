"""Moves values that are outside a source's rows into columns of the opened table.

In Hive partitioning they are in directory names such as `day=2024-05-01`. In a matrix of users by
items, the item IDs are in the header.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

from cfsql.db.templates import add_column_aliases, format_literal, render_sql
from cfsql.errors import CfsqlError, format_option
from cfsql.sources.columns.mapping import ROLES, rank_columns_by_name, resolve_column_option
from cfsql.sources.columns.names import normalize_name, rank_name_match
from cfsql.sources.options import NO_COLUMN, ReadOptions
from cfsql.sources.table import SourceTable, define_view, format_excerpt, get_view_column
from cfsql.sources.value_formats import list_blank_ratings

_NULL_VALUES = ("__HIVE_DEFAULT_PARTITION__", "NULL", "")  # DuckDB writes NULL


class PartitionValue(NamedTuple):
    key: str
    value: str | None
    dtype: str


type Partition = tuple[PartitionValue, ...]


def parse_partitions(relative_paths: Sequence[PurePosixPath]) -> list[Partition]:
    """Return the partition of each file, given its path below the source's root.

    A key has the same type in all of them, so that the files have the same columns.
    """
    partitions = [_parse_directories(path) for path in relative_paths]
    values_by_key = defaultdict[str, set[str]](set)
    for partition in partitions:
        for key, value in partition.items():
            values_by_key[key].update([value] if value else [])
    dtypes = {key: _infer_dtype(values) for key, values in values_by_key.items()}
    return [
        tuple(PartitionValue(key, value, dtypes[key]) for key, value in partition.items())
        for partition in partitions
    ]


def _parse_directories(path: PurePosixPath) -> dict[str, str | None]:
    pairs = (name.partition("=") for name in path.parent.parts)
    return {
        unquote(key): None if value in _NULL_VALUES else unquote(value)
        for key, separator, value in pairs
        if key and separator
    }


def _infer_dtype(values: set[str]) -> str:
    """Return a type that preserves each value's text: 007 stays text."""
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value) for value in values):
        return "BIGINT"
    with suppress(ValueError):
        if all(date.fromisoformat(value).isoformat() == value for value in values):
            return "DATE"
    return "VARCHAR"


def add_partition_columns(
    table: SourceTable, partition: Partition, options: ReadOptions
) -> SourceTable:
    """Append a constant column for each key of `partition` that `table` lacks."""
    if not partition or options.wide or table.head_rows == []:  # a matrix has only items
        return table
    if not table.has_header:
        _validate_headerless_partition(table, partition, options)
        return table
    added = [
        each
        for each in partition
        if needs_partition_column(table.column_names, each.key, options)
        and not _is_derived_date(table, each, options)
    ]
    if not added:
        return table
    width, cells = len(table.column_names), [each.value or "" for each in added]
    dtypes = [each.dtype if table.is_typed else "VARCHAR" for each in added]
    constants = ", ".join(
        f"CAST({format_literal(each.value)} AS {dtype}) AS {get_view_column(index)}"
        for index, (each, dtype) in enumerate(zip(added, dtypes, strict=True), width)
    )
    head_rows = table.head_rows and [(r + [""] * width)[:width] + cells for r in table.head_rows]
    return replace(
        table,
        view=define_view(table.workspace, f"SELECT *, {constants} FROM {table.view}"),
        column_names=[*table.column_names, *(each.key for each in added)],
        column_types=[*table.column_types, *dtypes],
        head_rows=head_rows,
    )


def needs_partition_column(names: Sequence[str], key: str, options: ReadOptions) -> bool:
    """Return whether a file with the columns `names` needs a column for the partition `key`.

    A key such as `date` only rounds the file's own time column, and must not outrank it.
    """
    if normalize_name(key) in map(normalize_name, names):
        return False
    has_time = any(rank_name_match(name, "time") is not None for name in names)
    return _is_requested(key, options) or not has_time or rank_name_match(key, "time") is None


def _is_derived_date(table: SourceTable, date_key: PartitionValue, options: ReadOptions) -> bool:
    """Return whether a column of `table`, under any name, holds times of the day `date_key`."""
    if date_key.dtype != "DATE" or _is_requested(date_key.key, options):
        return False
    prefixes = (f"{date_key.value} ", f"{date_key.value}T")
    return any(cell.startswith(prefixes) for cells in table.sample_columns() for cell in cells)


def _is_requested(key: str, options: ReadOptions) -> bool:
    return normalize_name(key) in (normalize_name(options.get_column(r) or "") for r in ROLES)


def _validate_headerless_partition(
    table: SourceTable, partition: Partition, options: ReadOptions
) -> None:
    """Raise if a key names a role: the remaining columns would get the wrong roles by position."""
    roles = [role for role in ROLES if role != "time" and not options.get_column(role)]
    pairs = ((each.key, role) for each in partition for role in roles)
    if conflicts := [(key, role) for key, role in pairs if rank_name_match(key, role) is not None]:
        key, role = conflicts[0]
        raise CfsqlError(
            f"{table.label} is partitioned by {format_excerpt(key)}, but has no header to tell"
            " whether it also has that column.\n"
            f"Export it with a header, or specify {format_option(role + '_col')}."
        )


def unpivot_matrix(matrix: SourceTable, options: ReadOptions) -> SourceTable:
    """Return a table of user, item and value, with a row for each non-blank cell of `matrix`.

    User IDs come from a column, or are row numbers. Item IDs are headers, or column numbers.
    """
    skipped = {resolve_column_option(matrix, text, "skip_col") for text in options.skip_col}
    user_index = _find_user_column(matrix, options, skipped)
    item_indexes = [
        index
        for index, name in enumerate(matrix.column_names)
        if index not in (user_index, *skipped) and (name or not matrix.has_header)
    ]
    if not item_indexes:
        raise CfsqlError(f"{matrix.label} has no item columns. Check {format_option('delimiter')}.")
    item_cells = ", ".join(f"{get_view_column(index)}::VARCHAR" for index in item_indexes)
    user_cell = f"{get_view_column(user_index or 0)}::VARCHAR"
    rows = add_column_aliases(matrix.view, user_cell=user_cell, cells=f"[{item_cells}]")
    cells_query = render_sql(
        "sources/readers/matrix.sql#cells",
        tables={"matrix": rows},
        has_user_column=user_index is not None,
        blanks=list_blank_ratings(options),
    )
    cells, workspace = matrix.spill_query(cells_query), matrix.workspace
    tables = {"cells": cells}
    if users := workspace.fetch_rows("sources/readers/matrix.sql#duplicate_user", tables=tables):
        raise CfsqlError(
            f"{matrix.label}: {matrix.describe_column(user_index or 0)} repeats"
            f" '{format_excerpt(users[0]['user_text'])}', so it cannot be a matrix's user column.\n"
            f"Specify that column with {format_option('user_col')}. To use row numbers as ids,"
            f" specify {format_option('user_col', 'none')} if this column is an item, or"
            f" {format_option('skip_col', 1)} if it is not."
        )
    item_ids = [matrix.column_names[index] or str(n) for n, index in enumerate(item_indexes, 1)]
    select_list = f"user_text AS c0, {format_literal(item_ids)}[item_number] AS c1, cell AS c2"
    locate_value = matrix.locate_value
    return replace(
        matrix,
        view=define_view(workspace, f"SELECT {select_list} FROM {cells}"),
        column_names=["user", "item", "value"],
        column_types=["VARCHAR"] * 3,
        is_typed=False,
        head_rows=None,
        locate_value=lambda _, value: locate_value(None, value) if locate_value else None,
        normalize_file=None,
    )


def _find_user_column(matrix: SourceTable, options: ReadOptions, skipped: set[int]) -> int | None:
    if options.user_col == NO_COLUMN:
        return None
    if options.user_col:
        return resolve_column_option(matrix, options.user_col, "user_col")
    # A later column may be an item whose title is a name for users, such as the film Rater.
    index = next(iter(rank_columns_by_name(matrix, "user", {})), None)
    if index is not None and skipped.issuperset(range(index)):
        return index
    return None if 0 in skipped else 0
