"""Detects how a column writes blanks, numbers and dates, from all of its values."""

import re
from contextlib import suppress
from datetime import date
from typing import Any

import duckdb

from cfsql.db.templates import Sql, format_literal, render_sql
from cfsql.db.workspace import Workspace
from cfsql.errors import CfsqlError, format_option
from cfsql.sources.columns.names import is_number
from cfsql.sources.options import DateOrder, DecimalMark, ReadOptions, TimeUnit

BLANKS = ("", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>", "\\n", "-", "?")
# What analytics exports and spreadsheets write instead of a missing ID.
BLANK_IDS = ["(not set)", "#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"]
BLANK_IDS += ["#SPILL!", "#CALC!", "#ERROR!"]
# An ID such as 0 or `guest`, which may stand for many users or items.
PLACEHOLDER_PATTERN = (
    r"(?i)[-0.]+|(-1|9{4,})(\.0+)?|(guest|anon(ymous)?|unknown|undefined)([-_ @].*)?|\(.*\)"
)
# A placeholder has this many times the rows of the most frequent real ID. In a long-tailed
# distribution the first ID has about twice the rows of the second.
MIN_PLACEHOLDER_RATIO = 5
MIN_CALENDAR_SECONDS = 1e8  # 1973: a smaller number counts steps, not seconds since 1970

_LIKES = ("like", "liked", "up", "thumbs up", "thumb up", "upvote", "recommended", "positive")
DISLIKES = ["dislike", "disliked", "down", "thumbs down", "thumb down", "downvote", "negative"]
DISLIKES += ["not recommended"]
VOTES = (*_LIKES, *DISLIKES)
_TRUE_FLAGS, _FALSE_FLAGS = ("true", "yes", "t", "y"), ("false", "no", "f", "n")
FLAGS = (*_TRUE_FLAGS, *_FALSE_FLAGS)

_TIME_SUFFIXES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p", " %H:%M:%S.%f")
_YEAR_FIRST_FORMATS = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d")
_MONTH_NAME_FORMATS = tuple(
    pattern.replace("%b", month).replace("%Y", year)
    for pattern in ("%d-%b-%Y", "%d %b %Y", "%b %d %Y", "%a %d %b %Y", "%d/%b/%Y")
    for month in ("%b", "%B")
    for year in ("%y", "%Y")
)


class AmbiguousValueError(Exception):
    """A value parses in two ways. `problem` follows `value` in a message, and has the remedy."""

    def __init__(self, value: str, problem: str) -> None:
        super().__init__(value, problem)
        self.value, self.problem = value, problem


def list_blank_ratings(options: ReadOptions) -> list[str]:
    """Return the lower-case texts that mean "unrated"."""
    return [*BLANKS, *(value.lower() for value in options.missing)]


def list_blank_texts(options: ReadOptions) -> list[str]:
    """Return the lower-case texts that mean "no value" in any column. No number is among them."""
    texts = (*BLANKS, *BLANK_IDS, *options.missing)
    return [text.lower() for text in texts if not is_number(text)]


def inspect_decimal_marks(workspace: Workspace, numbers: str) -> dict[str, Any]:
    """Return the evidence of the decimal mark in the columns `value` and `text` of a query."""
    return workspace.fetch_row("sources/values/decimal_marks.sql", tables={"numbers": numbers})


def choose_decimal_mark(
    evidence: dict[str, Any], default: DecimalMark | None, may_group_by_point: bool
) -> DecimalMark | None:
    """Return the mark that `evidence` proves, or else `default`, or None if no value has a mark.

    `may_group_by_point` means that 1.234 may be 1234, as in a file delimited by semicolons.
    """
    if evidence["proves_point"] != evidence["proves_comma"]:
        return "point" if evidence["proves_point"] else "comma"
    if default and not evidence["proves_point"]:
        return default
    comma_text, point_text = evidence["ambiguous_comma_text"], evidence["ambiguous_point_text"]
    is_point_ambiguous = may_group_by_point or evidence["proves_comma"] or evidence["has_hundreds"]
    if comma_text or (point_text and is_point_ambiguous):
        options = (format_option("decimal", mark) for mark in ("point", "comma"))
        problem = f"may be a fraction or thousands.\nName the decimal mark: {' or '.join(options)}."
        raise AmbiguousValueError(comma_text or point_text, problem)
    return "point" if point_text else None


def define_number_macros(workspace: Workspace) -> None:
    """Define the macro parse_number, which few sources need."""
    paths = ("db/macros/numbers.sql#normalize_number", "db/macros/numbers.sql#parse_number")
    workspace.define_macros([render_sql(path) for path in paths])


def render_parsed_ratings(workspace: Workspace, cells: Sql, mark: DecimalMark | None) -> Sql:
    """Return a query of `cells`, with ratings parsed from texts such as 3,5 and `like`."""
    define_number_macros(workspace)
    return render_sql(
        "sources/values/text_ratings.sql",
        tables={"cells": cells},
        decimal_mark=mark or "point",
        true_texts=[*_TRUE_FLAGS, *_LIKES],
        false_texts=[*_FALSE_FLAGS, *DISLIKES],
    )


def is_serial_day_range(minimum: float, maximum: float) -> bool:
    """Return True if the numbers are within 1970 to 2100, as a spreadsheet counts days."""
    return minimum >= 25569 and maximum <= 73051


def detect_time_unit(
    minimum: float | None, maximum: float | None, earlier_unit: TimeUnit | None = None
) -> TimeUnit:
    """Return the unit of numeric times, from the range of the nonzero ones.

    If `earlier_unit` is steps, it still applies in the range of serial days or of packed dates.
    """
    minimum, maximum = minimum or 0, maximum or 0
    may_be_steps = max(-minimum, maximum) < MIN_CALENDAR_SECONDS
    if may_be_steps and earlier_unit == "steps":
        return "steps"
    if 19000101 <= minimum <= 21001231 and maximum <= 99991231:
        return "packed_date"
    if minimum >= 19000101e6 and maximum <= 21001231e6:
        return "packed_datetime"
    if is_serial_day_range(minimum, maximum):
        return "serial_days"
    if may_be_steps:
        return "steps"
    return "seconds" if max(-minimum, maximum) < 1e11 else "subseconds"


def parse_epoch_day(text: str) -> int:
    """Return the number of days from 1970-01-01 to a date such as 2024-01-31."""
    return (date.fromisoformat(text) - date(1970, 1, 1)).days


def list_missing_days(options: ReadOptions) -> list[int]:
    """Return the dates in `options.missing`, which mean "no time", as days since 1970."""
    days = []
    for value in options.missing:
        with suppress(ValueError):  # the other values are ratings
            days.append(parse_epoch_day(value))
    return days


def validate_date_format(workspace: Workspace, date_format: str) -> None:
    """Raise CfsqlError if DuckDB's strptime rejects `date_format`."""
    try:
        workspace.con.execute("SELECT try_strptime('', ?)", [date_format]).fetchall()
    except duckdb.Error as error:
        raise CfsqlError(
            f"{format_option('date_format')} takes a pattern such as %d/%m/%Y, not {date_format!r}."
        ) from error


def expand_date_format(workspace: Workspace, date_format: str) -> list[str]:
    """Return the pattern `date_format`, with each form of the time of day if it has none."""
    validate_date_format(workspace, date_format)
    has_hour = "%H" in date_format or "%I" in date_format
    return [date_format] if has_hour else [date_format + suffix for suffix in _TIME_SUFFIXES]


def get_date_order(date_format: str) -> DateOrder | None:
    """Return the order of a pattern that starts with the day and the month."""
    fields = "".join(re.findall(r"%-?([dmyY])", date_format)[:2])
    orders: dict[str, DateOrder] = {"dm": "day_first", "md": "month_first"}
    return orders.get(fields)


def detect_date_formats(
    workspace: Workspace, texts: str, default_order: DateOrder | None = None
) -> tuple[list[str], DateOrder | None]:
    """Return the patterns for the column `text` of a query, and its order of day and month.

    `default_order` applies if no date, such as 13/02/2024, shows the order.
    """
    evidence = workspace.fetch_row("sources/values/date_order.sql", tables={"texts": texts})
    marks = evidence["marks"] or []
    order: DateOrder | None = None
    if evidence["day_first"] != evidence["month_first"]:
        order = "day_first" if evidence["day_first"] else "month_first"
    elif not evidence["day_first"]:
        order = default_order or ("day_first" if marks == ["."] else None)
    if evidence["ambiguous_text"] and not order:
        year = "%Y" if evidence["has_long_years"] else "%y"
        patterns = (marks[0].join(fields) for fields in (("%d", "%m", year), ("%m", "%d", year)))
        options = " or ".join(format_option("date_format", pattern) for pattern in patterns)
        problem = f"may have the day or the month first.\nGive {options}."
        raise AmbiguousValueError(evidence["ambiguous_text"], problem)
    fields = ("%m", "%d") if order == "month_first" else ("%d", "%m")
    years = ("%y", "%Y")  # in this order, because %Y would read 24 as the year 24
    numeric_formats = [mark.join((*fields, year)) for mark in marks for year in years]
    formats = [*numeric_formats, *_YEAR_FIRST_FORMATS, *_MONTH_NAME_FORMATS]
    return [pattern + suffix for pattern in formats for suffix in _TIME_SUFFIXES], order


def render_parsed_time(text_sql: str, formats: list[str], date_format: str | None) -> str:
    """Return an expression for `text_sql` as a UTC timestamp, or NULL if it does not parse.

    `date_format` is the option that `formats` were expanded from, or None if they were detected.
    """
    return f"parse_time({text_sql}, {format_literal(formats)}, {bool(date_format)})"


def find_time_type(
    workspace: Workspace, texts: str, formats: list[str], date_format: str | None
) -> str | None:
    """Return DATE or TIMESTAMP if all of a query's column `text` parses, and else None."""
    parsed_time = Sql(render_parsed_time("text", formats, date_format))
    result = workspace.fetch_row(
        "sources/values/conversion.sql#times", tables={"texts": texts}, parsed_time=parsed_time
    )
    if not result["all_parsed"]:
        return None
    return "DATE" if result["all_midnight"] else "TIMESTAMP"
