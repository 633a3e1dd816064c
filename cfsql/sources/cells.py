"""Scans a table once, into cells that hold a value or else text, and detects placeholder IDs."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import duckdb

from cfsql.db.progress import log
from cfsql.db.templates import ENTITY_TYPES, Sql, add_column_aliases, format_literal, render_sql
from cfsql.holdout.outliers import count_dominant_users
from cfsql.sources import value_formats
from cfsql.sources.columns.mapping import ROLES, ColumnMapping, IndexByRole
from cfsql.sources.columns.profile import MANY_IDS, MIN_EVIDENCE_ROWS
from cfsql.sources.columns.selection import choose_columns
from cfsql.sources.ids import get_declared_id_type, render_blank_as_null
from cfsql.sources.options import DetectedFormat, ReadOptions
from cfsql.sources.readers.transforms import unpivot_matrix
from cfsql.sources.table import (
    SAMPLE_ROWS,
    SourceTable,
    define_view,
    get_view_column,
    spill_to_parquet,
)
from cfsql.sources.value_formats import BLANKS, MIN_PLACEHOLDER_RATIO, PLACEHOLDER_PATTERN

# Below this fraction of the rows, a placeholder is not worth the pass that counts every ID.
_MIN_PLACEHOLDER_FRACTION = 0.001
_DEFAULT_BY_ROLE = {
    "rating": "1",
    "time": "CAST(NULL AS TIMESTAMP)",
    "event": "CAST(NULL AS STRING)",
    "order": "CAST(NULL AS BIGINT)",
}


@dataclass(frozen=True)
class ScannedTable:
    """A table after the one pass over its source, before its texts are parsed."""

    mapping: ColumnMapping
    cells: Sql  # a relation with the columns of sql/sources/values/cells.sql
    statistics: dict[str, Any]  # the row of sql/sources/values/cell_statistics.sql

    def render_cells(self) -> Sql:
        """Return `cells`, with NULL instead of each placeholder ID."""
        mapping, table, replacements = self.mapping, self.mapping.table, []
        for role in mapping.placeholder_ids:
            value_type = table.column_types[mapping.roles[role]] if table.is_typed else "BIGINT"
            for name, type_name in ((f"{role}_value", value_type), (f"{role}_text", "VARCHAR")):
                masked = mask_placeholders(mapping, role, name, type_name)
                replacements.append(f"{masked} AS {name}")
        if not replacements:
            return self.cells
        return Sql(f"(SELECT * REPLACE ({', '.join(replacements)}) FROM {self.cells})")


def scan_source_table(
    table: SourceTable,
    options: ReadOptions,
    earlier: DetectedFormat | None,
    partition_keys: Collection[str],
) -> ScannedTable:
    """Choose a table's columns, and scan them. `earlier` is as for `choose_columns`."""
    if options.wide:
        table, roles = unpivot_matrix(table, options), {"user": 0, "item": 1, "rating": 2}
        return scan_table(ColumnMapping(table, options, earlier is not None, roles))
    mapping = choose_columns(table, options, earlier, partition_keys=partition_keys)
    id_indexes = [mapping.roles[entity_type] for entity_type in ENTITY_TYPES]
    if names := [get_view_column(i) for i in id_indexes if table.column_types[i] == "VARCHAR"]:
        ids = ", ".join(f"{render_blank_as_null(name)} AS {name}" for name in names)
        view = define_view(table.workspace, f"SELECT * REPLACE ({ids}) FROM {table.view}")
        mapping.table = replace(table, view=view)
    if earlier and earlier.date_format and _can_reuse_date_format(mapping, earlier.date_format):
        mapping.options = replace(mapping.options, date_format=earlier.date_format)
    return scan_table(mapping)


def scan_table(mapping: ColumnMapping) -> ScannedTable:
    cells = _read_cells(mapping.table, mapping.roles, mapping.options)
    statistics = mapping.table.workspace.fetch_row(
        "sources/values/cell_statistics.sql",
        tables={"cells": cells},
        is_typed=mapping.table.is_typed,
        placeholder_pattern=PLACEHOLDER_PATTERN,
    )
    return ScannedTable(mapping, cells, statistics)


def _can_reuse_date_format(mapping: ColumnMapping, date_format: str) -> bool:
    """Return True if no option gives another format, and `date_format` parses the first times."""
    if mapping.options.date_format or "time" not in mapping.roles:
        return False
    workspace = mapping.table.workspace
    cells = mapping.table.sample_columns()[mapping.roles["time"]]
    texts = [cell.strip() for cell in cells if cell.strip().lower() not in BLANKS]
    query = f"SELECT CAST(unnest({format_literal(texts)}) AS VARCHAR) AS text"
    formats = value_formats.expand_date_format(workspace, date_format)
    return value_formats.find_time_type(workspace, query, formats, date_format) is not None


def build_role_aliases(roles: IndexByRole) -> dict[str, str]:
    """Return the column of each role, or a constant if it has none, by the alias raw_<role>."""
    expressions = _DEFAULT_BY_ROLE | {role: get_view_column(index) for role, index in roles.items()}
    return {f"raw_{role}": expressions[role] for role in ROLES}


def _read_cells(table: SourceTable, roles: IndexByRole, options: ReadOptions) -> Sql:
    """Return a relation with the columns of sql/sources/values/cells.sql."""
    sample = [] if table.is_typed else table.sample_columns()
    # A cast that fails is slow, so the sample decides which to try. The result is the same.
    digit_roles = {r for r, i in roles.items() if sample and all(map(str.isdecimal, sample[i]))}
    aliases = build_role_aliases(roles) | ({} if table.is_typed else {"position": "NULL"})
    for role in ENTITY_TYPES:
        cell, declared_type = get_view_column(roles[role]), get_declared_id_type(table, roles[role])
        integer = f"try_cast({cell if role in digit_roles else 'NULL'} AS BIGINT)"
        aliases[f"{role}_value"] = f"CAST({cell} AS {declared_type})" if table.is_typed else integer
    query = render_sql(
        "sources/values/cells.sql",
        tables={"raw_rows": add_column_aliases(table.view, **aliases)},
        roles=list(roles),
        is_typed=table.is_typed,
        has_date_format=bool(options.date_format),
        may_be_iso="time" not in digit_roles,
        blanks=BLANKS,
        blank_ratings=value_formats.list_blank_ratings(options),
        blank_times=[*BLANKS, "0000-00-00", "0000-00-00 00:00:00"],
    )
    if table.is_typed:
        return define_view(table.workspace, query)
    query = Sql(f"SELECT * EXCLUDE (position) FROM ({query})")
    if len(sample[roles["user"]]) > SAMPLE_ROWS / 2:  # a smaller table has little to gain
        with suppress(duckdb.InvalidInputException):
            return _copy_used_columns(table, query)
    return table.spill_query(query)


def _copy_used_columns(table: SourceTable, query: Sql) -> Sql:
    """Copy only the columns that the first rows fill, and fail at a row that fills another.

    Most files fill four of the twelve, and writing the empty ones would take a third of the time.
    """
    head = table.workspace.con.sql(f"{query} LIMIT {SAMPLE_ROWS}")
    columns = zip(head.columns, head.types, *head.fetchall(), strict=True)
    empty = {name: dtype for name, dtype, *values in columns if set(values) <= {None}}
    if len(empty) in (0, len(head.columns)):
        return table.spill_query(query)
    scan = spill_to_parquet(
        table.workspace,
        f"SELECT * EXCLUDE ({', '.join(empty)}) FROM ({query})"
        f" WHERE if({' AND '.join(f'{name} IS NULL' for name in empty)}, TRUE, error('filled'))",
    )
    nulls = ", ".join(f"CAST(NULL AS {dtype}) AS {name}" for name, dtype in empty.items())
    return define_view(table.workspace, f"SELECT *, {nulls} FROM {scan}")


def add_placeholder_ids(tables: Sequence[ScannedTable], label: str) -> None:
    """Detect placeholder IDs over all rows of `tables`, and add them to each table's mapping."""
    row_count = sum(table.statistics["row_count"] for table in tables)
    for role in ENTITY_TYPES:
        candidate_count = sum(table.statistics[f"{role}_placeholder_count"] for table in tables)
        if candidate_count < max(MIN_EVIDENCE_ROWS, _MIN_PLACEHOLDER_FRACTION * row_count):
            continue
        id_text = f"id_text(coalesce({role}_text, CAST({role}_value AS VARCHAR)))"
        selects = (f"SELECT {id_text} AS id FROM {table.render_cells()}" for table in tables)
        ids = Sql(" UNION ALL ".join(selects))
        if new_ids := detect_placeholder_ids(tables[0].mapping, role, ids, label):
            for placeholder_ids in (table.mapping.placeholder_ids for table in tables):
                placeholder_ids[role] = [*placeholder_ids.get(role, ()), *new_ids]


def detect_placeholder_ids(mapping: ColumnMapping, role: str, ids: Sql, label: str) -> list[str]:
    """Return and report the placeholders in the text column `id` of the query `ids`.

    A placeholder matches PLACEHOLDER_PATTERN and is far more frequent than any real ID. If an
    option names the column of `role`, its placeholders are only reported.
    """
    result = mapping.table.engine.fetch_row(
        "sources/values/frequent_ids.sql", tables={"ids": ids}, limit=2 * MANY_IDS
    )
    pairs = zip(result["ids"] or [], result["row_counts"] or [], strict=True)
    ranked = sorted(pairs, key=lambda pair: (-pair[1], pair[0]))
    if len(ranked) < MANY_IDS:
        return []
    candidates = {text: count for text, count in ranked if re.fullmatch(PLACEHOLDER_PATTERN, text)}
    real_counts = [count for text, count in ranked if text not in candidates]
    if role == "user":  # a bot's row count would raise the threshold above that of the guests
        del real_counts[: count_dominant_users(real_counts, result["total_row_count"])]
    max_real_count = max(real_counts, default=ranked[-1][1])
    min_row_count = max(MIN_EVIDENCE_ROWS, MIN_PLACEHOLDER_RATIO * max_real_count)
    placeholders = {text: count for text, count in candidates.items() if count >= min_row_count}
    if not placeholders:
        return []
    fraction = sum(placeholders.values()) / result["total_row_count"]
    message = f"{label}: {mapping.describe_frequent_ids(role, placeholders, fraction)}"
    meaning = "guests" if role == "user" else "unknown items"
    if mapping.options.get_column(role):
        log.warning(f"{message} If these are {meaning}, filter them out with a query.")
        return []
    log.warning(
        f"{message} These rows are treated as {meaning}, and left out. If they belong to one"
        f" {role}, give {mapping.format_role_option(role)}."
    )
    return list(placeholders)


def mask_placeholders(mapping: ColumnMapping, role: str, value: str, type_name: str) -> Sql:
    """Return the ID expression `value`, of type `type_name`, with NULL for a placeholder."""
    ids = [text.removesuffix(".0") for text in mapping.placeholder_ids.get(role, ())]
    if type_name == "VARCHAR":
        value = render_blank_as_null(value)
        ids += [f"{text}.0" for text in ids]  # as pandas writes integers beside missing values
    if not ids:
        return Sql(value)
    matches = (f"{value} = try_cast({format_literal(text)} AS {type_name})" for text in ids)
    return Sql(f"CASE WHEN {' OR '.join(matches)} THEN NULL ELSE {value} END")
