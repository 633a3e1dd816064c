"""Validates all tables of a source together: dropped rows, outlying times and the feedback type.

A day in this module is a number of days since 1970-01-01.
"""

import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

from cfsql.db.progress import log
from cfsql.errors import CfsqlError, format_option
from cfsql.sources.columns.mapping import ColumnMapping
from cfsql.sources.columns.profile import MIN_EVIDENCE_ROWS
from cfsql.sources.feedback import (
    HISTOGRAM_LIMIT,
    SMALL_SOURCE_ROWS,
    classify_feedback,
    find_off_scale_value,
)
from cfsql.sources.options import Feedback, FeedbackBasis, ReadOptions
from cfsql.sources.parsing import ParsedTable
from cfsql.sources.table import format_excerpt

# Dropping this fraction of the rows is an error. Many shops know the buyer of only half the orders.
_DROPPED_FRACTION_LIMITS = {"user": 1 / 2, "item": 1 / 3, "rating": 1 / 3}
_MIN_VALID_DAY = 365  # a date in 1970 or earlier usually means "no date"
_MAX_GAP_DAYS = 3650  # between consecutive days of one log
_MAX_FUTURE_GAP_DAYS = 92  # the same, if the later day is in the future


def validate_source(
    label: str, tables: list[ParsedTable], options: ReadOptions
) -> tuple[Feedback, FeedbackBasis]:
    """Validate `tables`, report dropped rows, and return the feedback type and what decided it."""
    is_later_batch = all(table.mapping.is_later_batch for table in tables)
    _validate_dropped_rows(label, tables, is_later_batch)
    _validate_times([table for table in tables if table.day_range])
    if options.feedback:
        return options.feedback, "option"
    if feedback := _resolve_column_feedback(tables):
        return feedback, "columns"
    histogram, name = _merge_histograms(tables)
    feedback = classify_feedback(histogram, name)
    if feedback == "explicit" or any(table.has_rating_name for table in tables):
        _validate_scale(label, histogram, name, is_later_batch)
    return feedback, "values"


def _validate_dropped_rows(label: str, tables: list[ParsedTable], is_later_batch: bool) -> None:
    """Log the count of rows with a blank user, item or rating, or raise if there are too many."""
    dropped_counts = sum((table.dropped_counts for table in tables), Counter[str]())
    if not dropped_counts:
        return
    usable_count, dropped_count = sum(table.row_count for table in tables), dropped_counts.total()
    row_count, causes = usable_count + dropped_count, []
    for role, count in dropped_counts.most_common():
        mapping = max(tables, key=lambda table: table.dropped_counts[role]).mapping
        name, hint = mapping.format_column(role), _format_blank_column_hint(mapping, role)
        causes.append(f"{count:,} with no {name}" if len(dropped_counts) > 1 else f"with no {name}")
        if not usable_count:
            raise CfsqlError(
                f"{label} has no usable rows: each lacks a user, an item or a rating"
                f" ({mapping.describe()}).\n{hint}, because {name} is blank."
            )
        is_excessive = count >= max(MIN_EVIDENCE_ROWS, _DROPPED_FRACTION_LIMITS[role] * row_count)
        if is_excessive and not _may_drop_many_rows(mapping, role, is_later_batch):
            raise CfsqlError(
                f"{label} would lose {count:,} of its {row_count:,} rows, where {name} is blank.\n"
                f"{hint}, or accept the loss with {mapping.format_role_option(role)}."
            )
    noun = "row" if dropped_count == 1 else "rows:" if len(causes) > 1 else "rows"
    log.warning(f"{label}: left out {dropped_count:,} {noun} {', '.join(causes)}.")


def _format_blank_column_hint(mapping: ColumnMapping, role: str) -> str:
    options = []
    if role in mapping.fuller_columns:
        options.append(mapping.format_role_option(role, mapping.fuller_columns[role]))
    if role == "rating":
        options.append(format_option("rating_col", "none"))
    if options:
        return f"Give {' or '.join(options)}"
    return f"Name another with {format_option(f'{role}_col')}"


def _may_drop_many_rows(mapping: ColumnMapping, role: str, is_later_batch: bool) -> bool:
    if mapping.options.get_column(role) or role in mapping.placeholder_ids:
        return True
    if role == "user":  # on some days most buyers are guests
        return is_later_batch
    if role == "item":  # the first source showed that some event types have no item
        return "event" in mapping.roles and is_later_batch
    return bool(mapping.options.missing)


def _resolve_column_feedback(tables: list[ParsedTable]) -> Feedback | None:
    """Return the feedback type that a table's columns determine, or raise if another conflicts."""
    first = next((table for table in tables if table.feedback), None)
    if first is None:
        return None
    for table in tables:
        feedback = table.feedback
        if not feedback and table.has_rating_name:
            feedback = classify_feedback(*_merge_histograms([table]))
        if feedback and feedback != first.feedback:
            raise CfsqlError(
                f"{table.mapping.label} holds {feedback} feedback, and {first.mapping.label} holds"
                f" {first.feedback}.\n"
                f"Read them separately, or set one type for both with {format_option('feedback')}."
            )
    return first.feedback


def _merge_histograms(tables: list[ParsedTable]) -> tuple[Counter[int], str]:
    """Return the histogram of all values, and their column's name: a rating's name if any."""
    named_tables = [table for table in tables if table.has_rating_name] or tables
    name = named_tables[0].detected_format.column_names.get("rating", "") if tables else ""
    return sum((table.histogram for table in tables), Counter[int]()), name


def _validate_scale(label: str, histogram: Counter[int], name: str, is_later_batch: bool) -> None:
    if result := find_off_scale_value(histogram, name, is_later_batch):
        outlier, low, high = result
        is_exact = abs(outlier) < HISTOGRAM_LIMIT
        problem = "which may mean unrated, below" if -1 <= outlier < low else "far off"
        raise CfsqlError(
            f"{label} has a rating {'of' if is_exact else 'beyond'} {outlier:g}, {problem} the"
            f" scale of the rest, {low:g} to {high:g}.\nCorrect it, leave it out with"
            f" {format_option('missing', f'{outlier:g}' if is_exact else 'VALUE')}, or give"
            f" {format_option('feedback', 'explicit')} or implicit."
        )


def get_current_day() -> float:
    """Return the current day in the time zone that is furthest ahead."""
    return time.time() // 86400 + 1


def is_invalid_day(day: float) -> bool:
    """Return True if `day` is in the future, or so early that it means "no date"."""
    return not _MIN_VALID_DAY <= day <= get_current_day()


def is_plausible_gap(day: float, other_day: float) -> bool:
    """Return True if the days are at most `_MAX_GAP_DAYS` apart, or less for a future day."""
    is_future = max(day, other_day) > get_current_day()
    return abs(day - other_day) <= (_MAX_FUTURE_GAP_DAYS if is_future else _MAX_GAP_DAYS)


def _validate_times(tables: list[ParsedTable]) -> None:
    """Reject times that are far from the rest, such as placeholders in 1970 or 2099."""
    days, today = [day for table in tables for day in table.day_range], get_current_day()
    if not days or (max(days) <= today and is_plausible_gap(min(days), max(days))):
        return
    counts_by_table = [_count_rows_by_day(table) for table in tables]
    counts = sum(counts_by_table, Counter[float]())
    is_explicit = any(table.mapping.options.time_col for table in tables)
    is_later_batch = all(table.mapping.is_later_batch for table in tables)
    outliers = _find_outlier_days(counts)
    if min(days) > today + _MAX_FUTURE_GAP_DAYS and is_later_batch and not is_explicit:
        outliers = set(counts)
    outlier_count = sum(counts[day] for day in outliers)
    is_rare = counts.total() > SMALL_SOURCE_ROWS and 100 * outlier_count <= counts.total()
    outliers = {day for day in outliers if is_invalid_day(day) or (is_rare and not is_explicit)}
    for table, table_counts in zip(tables, counts_by_table, strict=True):
        if not (table_outliers := outliers.intersection(table_counts)):
            continue
        day = max(table_outliers, key=lambda day: (is_invalid_day(day), table_counts[day]))
        row = table.mapping.table.engine.fetch_row(
            "sources/validation.sql#last_row_of_day", tables={"parsed": table.view}, day=day
        )
        location, hint = table.mapping.label, ""
        if isinstance(row["position"], int):
            location += f", row {row['position'] + 1:,}"
        problem = "in the future" if day > today else "far from the rest"
        if (rejected_count := sum(counts[day] for day in outliers)) > 1:
            problem += f" (one of {rejected_count:,} such rows)"
        if not is_invalid_day(day) or outliers == set(counts):
            hint = f", or override this check with {table.mapping.format_role_option('time')}"
        raise build_time_error(location, row, problem, hint)


def build_time_error(
    location: str, row: Mapping[str, Any], problem: str, extra_hint: str = ""
) -> CfsqlError:
    """Return the error for an outlying `row`, which has user_id, item_id and time_text."""
    names = ("user_id", "item_id", "time_text")
    user, item, time_text = (format_excerpt(str(row[name])) for name in names)
    return CfsqlError(
        f"{location}: the time {time_text} of user {user} and item {item} is {problem}.\n"
        "Correct it, or read that day as no time with"
        f" {format_option('missing', time_text.split()[0])}{extra_hint}."
    )


def _count_rows_by_day(table: ParsedTable) -> Counter[float]:
    engine = table.mapping.table.engine
    result = engine.fetch_row("sources/validation.sql#day_counts", tables={"parsed": table.view})
    return Counter(dict(result["day_counts"]))


def _find_outlier_days(row_counts: Counter[float]) -> set[float]:
    """Split the days into runs at implausible gaps, and return all days outside the main run."""
    runs: list[list[float]] = []
    for day in sorted(row_counts):
        if not runs or not is_plausible_gap(runs[-1][-1], day):
            runs.append([])
        runs[-1].append(day)

    def score_run(run: list[float]) -> tuple[bool, int]:
        return not all(map(is_invalid_day, run)), sum(row_counts[day] for day in run)

    return set(row_counts).difference(max(runs, key=score_run))
