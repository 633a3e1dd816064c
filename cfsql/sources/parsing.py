"""Parses the scanned cells of a table into typed IDs, ratings and times, and counts its rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from cfsql.db.templates import ENTITY_TYPES, Sql, add_column_aliases, render_sql
from cfsql.errors import CfsqlError, format_option
from cfsql.sources import value_formats
from cfsql.sources.cells import ScannedTable
from cfsql.sources.columns.mapping import ColumnMapping
from cfsql.sources.columns.names import is_count_name, is_rating_name
from cfsql.sources.deduplication import Batch
from cfsql.sources.feedback import BINS_PER_UNIT, HISTOGRAM_LIMIT, has_event_quantities
from cfsql.sources.ids import (
    IdType,
    infer_id_type,
    is_fractional,
    render_as_id,
    render_as_text,
    validate_exact_ids,
)
from cfsql.sources.options import DateOrder, DecimalMark, DetectedFormat, Feedback
from cfsql.sources.table import NON_PARQUET_TYPES, define_view, format_excerpt, spill_to_parquet
from cfsql.sources.value_formats import AmbiguousValueError

# Up to this many rows, each query of a typed table would spend most of its time on planning.
_MAX_SPILLED_TYPED_ROWS = 20_000


@dataclass(frozen=True)
class ParsedTable:
    """The events of one file, data frame or part of a store."""

    mapping: ColumnMapping
    view: Sql  # has the columns of sql/sources/values/parsed.sql
    id_types: dict[str, IdType]
    dropped_counts: Counter[str]  # of unusable rows, by the first role that is blank
    all_usable: bool  # then later queries need not test each row
    histogram: Counter[int]  # of the usable rows' values (see feedback.py)
    feedback: Feedback | None  # None unless the columns determine it
    detected_format: DetectedFormat  # of the first source, completed by the tables up to this one
    day_range: tuple[float, ...]  # first and last day since 1970; empty if times need no check
    batches: tuple[Batch, ...] = ()

    @property
    def row_count(self) -> int:
        return self.histogram.total()

    @property
    def has_rating_name(self) -> bool:
        return is_rating_name(self.mapping.rating_header)


def merge_detected_formats(tables: Sequence[ParsedTable]) -> DetectedFormat:
    """Return the format to store after reading `tables`, for the batches that follow."""
    formats = (table.detected_format for table in tables)
    return reduce(DetectedFormat.merge_later, formats, DetectedFormat())


def parse_table(scanned: ScannedTable, earlier: DetectedFormat) -> ParsedTable:
    """Parse, validate and count a table's cells. `earlier` resolves values that are ambiguous."""
    mapping, statistics = scanned.mapping, scanned.statistics
    workspace, cells = mapping.table.workspace, scanned.render_cells()
    id_types, aliases = dict[str, IdType](), dict[str, str]()
    for role in ENTITY_TYPES:
        id_types[role], id_value, id_text = _parse_ids(scanned, cells, role)
        aliases |= {f"{role}_id": id_value, f"{role}_written": id_text}
    rows, event_time, detected = _parse_ratings_and_times(scanned, cells, earlier)
    rating_count, row_count = statistics["rating_count"], statistics["row_count"]
    has_quantities = has_event_quantities(mapping, rating_count, row_count)
    query: str = render_sql(
        "sources/values/parsed.sql",
        tables={"cells": add_column_aliases(f"({rows})", **aliases, event_time=event_time)},
        has_quantities=has_quantities,
        has_ratings="rating" in mapping.roles and not has_quantities,
        missing=mapping.options.missing,
        missing_days=value_formats.list_missing_days(mapping.options),
    )
    # Without a copy, each later query would parse the dates again, or plan a small table again.
    is_small = mapping.table.is_typed and row_count <= _MAX_SPILLED_TYPED_ROWS
    fits_parquet = all(id_type.name not in NON_PARQUET_TYPES for id_type in id_types.values())
    if (statistics["time_text_count"] or is_small) and fits_parquet:
        query = f"FROM {spill_to_parquet(workspace, f'SELECT * EXCLUDE (position) FROM ({query})')}"
    view = define_view(workspace, query)
    path, tables = "sources/values/histogram.sql", {"parsed": view}
    bins = workspace.fetch_rows(path, tables=tables, steps=BINS_PER_UNIT, limit=HISTOGRAM_LIMIT)
    _validate_all_parsed(mapping, view, bins)
    parsed = build_parsed_table(mapping, view, id_types, has_quantities, bins)
    if mapping.options.wide:  # most cells of a matrix are blank
        parsed.dropped_counts.clear()
    return replace(parsed, detected_format=earlier.merge_later(detected))


def build_parsed_table(
    mapping: ColumnMapping,
    view: Sql,
    id_types: dict[str, IdType],
    has_quantities: bool,
    bins: list[Any],
) -> ParsedTable:
    """Return the table of `view`. `bins` are its rows of sql/sources/values/histogram.sql."""
    usable_bins = [row for row in bins if row["bin_index"] is not None]
    histogram = Counter({row["bin_index"]: row["row_count"] for row in usable_bins})
    dropped_counts = Counter[str]()
    if sum(row["row_count"] for row in bins) > histogram.total():
        path = "sources/validation.sql#dropped_counts"
        counts = mapping.table.engine.fetch_row(path, tables={"parsed": view})
        dropped_counts += {role: counts[f"{role}_count"] for role in (*ENTITY_TYPES, "rating")}
    days = [row[end] for row in usable_bins for end in ("first_day", "last_day")]
    days = [day for day in days if day is not None]
    has_counts = has_quantities or is_count_name(mapping.rating_header)
    return ParsedTable(
        mapping,
        view,
        id_types,
        dropped_counts,
        all_usable=usable_bins == bins,
        histogram=histogram,
        feedback="implicit" if has_counts or "rating" not in mapping.roles else None,
        detected_format=mapping.get_format(),
        day_range=(min(days), max(days)) if days else (),
    )


def _parse_ids(scanned: ScannedTable, cells: Sql, role: str) -> tuple[IdType, str, str]:
    """Return the type of the user or item IDs, their expression, and that of their source text."""
    table, index = scanned.mapping.table, scanned.mapping.roles[role]
    value, text = f"{role}_value", f"{role}_text"
    if table.is_typed or scanned.statistics[f"has_float_{role}_text"]:
        ids = add_column_aliases(cells, id=value if table.is_typed else text)
        validate_exact_ids(table, index, ids)
    if scanned.statistics[f"{role}_text_count"]:
        # A row that lacks the other ID, such as a total or a note, does not decide the type.
        other = "item" if role == "user" else "user"
        rows = f"(FROM {cells} WHERE {other}_value IS NOT NULL OR {other}_text IS NOT NULL)"
        type_name = infer_id_type(table, index, add_column_aliases(rows, text=text))
        source_text = f"coalesce({text}, CAST({value} AS VARCHAR))"
        if type_name == "BIGINT":
            integer = f"if({text} IS NULL, {value}, {render_as_id(text, type_name)})"
            return IdType(type_name), integer, source_text
        return IdType(type_name), render_as_id(source_text, type_name), source_text
    type_name = table.column_types[index] if table.is_typed else "BIGINT"
    source_text = render_as_text(value, type_name)
    if is_fractional(type_name):
        path, ids = "sources/values/conversion.sql#integer_ids", add_column_aliases(cells, id=value)
        result = table.workspace.fetch_row(path, tables={"ids": ids})
        finite_value = f"if(isfinite({value}), {value}, NULL)"
        return IdType(type_name, result["all_integers"]), finite_value, source_text
    if type_name == "VARCHAR":
        value = f"if(trim({value}) = '', NULL, {value})"
    return IdType(type_name), value, source_text


def _parse_ratings_and_times(
    scanned: ScannedTable, cells: Sql, earlier: DetectedFormat
) -> tuple[str, str, DetectedFormat]:
    """Return a query of `cells` with parsed ratings, an expression for its time, and the format.

    Each step is slow, so it is added only if some cell needs it.
    """
    mapping, statistics = scanned.mapping, scanned.statistics
    rows = f"FROM {cells}"
    decimal_mark = mapping.options.decimal or _detect_decimal_mark(scanned, earlier.decimal_mark)
    if statistics["rating_text_count"]:
        rows = value_formats.render_parsed_ratings(mapping.table.workspace, cells, decimal_mark)
    try:
        rows, event_time, detected = parse_times(scanned, rows, earlier)
    except AmbiguousValueError as error:
        raise _build_value_error(mapping, "time", error.value, error.problem) from None
    return rows, event_time, replace(detected, decimal_mark=decimal_mark)


def parse_times(
    scanned: ScannedTable, rows: str, earlier: DetectedFormat
) -> tuple[str, str, DetectedFormat]:
    """Return the query `rows` of the cells, extended; an expression for its time; and the format.

    Raise AmbiguousValueError if neither the dates nor `earlier` show the order of day and month.
    """
    statistics, date_format = scanned.statistics, scanned.mapping.options.date_format
    times, detected = ["time_value"], scanned.mapping.get_format()
    if statistics["max_time"] is not None:
        time_range = statistics["min_time"], statistics["max_time"]
        unit = value_formats.detect_time_unit(*time_range, earlier.time_unit)
        detected = replace(detected, time_unit=unit)
        rows = render_sql("sources/values/numeric_times.sql", tables={"cells": rows}, unit=unit)
        times.append("number_time")
    if statistics["time_text_count"]:
        formats, date_order = _list_date_formats(scanned, earlier.date_order)
        detected = replace(detected, date_format=date_format, date_order=date_order)
        times.append(value_formats.render_parsed_time("time_text", formats, date_format))
    return rows, f"coalesce({', '.join(times)})", detected


def _detect_decimal_mark(scanned: ScannedTable, default: DecimalMark | None) -> DecimalMark | None:
    table, statistics = scanned.mapping.table, scanned.statistics
    if not statistics["rating_text_count"]:
        return "point" if statistics["has_decimal_points"] else None
    numbers = add_column_aliases(scanned.cells, value="rating_value", text="rating_text")
    evidence = value_formats.inspect_decimal_marks(table.workspace, numbers)
    try:
        return value_formats.choose_decimal_mark(evidence, default, table.has_semicolon_delimiter)
    except AmbiguousValueError as error:
        raise _build_value_error(scanned.mapping, "rating", error.value, error.problem) from None


def _list_date_formats(
    scanned: ScannedTable, default_order: DateOrder | None
) -> tuple[list[str], DateOrder | None]:
    mapping, workspace = scanned.mapping, scanned.mapping.table.workspace
    if date_format := mapping.options.date_format:
        formats = value_formats.expand_date_format(workspace, date_format)
        return formats, value_formats.get_date_order(date_format)
    texts = add_column_aliases(scanned.cells, text="time_text")
    return value_formats.detect_date_formats(workspace, texts, default_order)


def _validate_all_parsed(mapping: ColumnMapping, view: Sql, bins: list[Any]) -> None:
    """Raise CfsqlError for the first rating, time or order in `view` that did not parse."""
    problem_by_role = {
        "rating": f"is not a number.\nCorrect it, name it with {format_option('missing')}, or give"
        f" {format_option('rating_col', 'none')}.",
        "time": f"is not a time.\nCorrect it, or give its {format_option('date_format')}, or"
        f" {format_option('time_col', 'none')}.",
        "order": f"is not an integer.\nCorrect it, or change {format_option('order_col')}.",
    }
    for role, problem in problem_by_role.items():
        if any(row[f"bad_{role}"] for row in bins):
            tables = {"parsed": add_column_aliases(view, text=f"bad_{role}")}
            path = "sources/validation.sql#first_unparsed_text"
            if rows := mapping.table.workspace.fetch_rows(path, tables=tables):
                text, row_number = rows[0]["text"], rows[0]["row_number"]
                raise _build_value_error(mapping, role, text, problem, row_number)


def _build_value_error(
    mapping: ColumnMapping, role: str, value: str, problem: str, row_number: int | None = None
) -> CfsqlError:
    """Return the error for one `value`, with its line or row if that is known."""
    table, row = mapping.table, row_number and f"row {row_number:,}"
    location = table.locate_value(mapping.roles[role], value) if table.locate_value else row
    prefix = f"{table.label}, {location}" if location else table.label
    return CfsqlError(f"{prefix}: the {role} '{format_excerpt(value)}' {problem}")
