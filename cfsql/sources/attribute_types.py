"""The type of an attribute column: inferred from all its values, or the one that a model stores."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, get_args

from cfsql.db.progress import log
from cfsql.db.templates import Sql, format_literal
from cfsql.errors import CfsqlError, format_option
from cfsql.sources import value_formats
from cfsql.sources.columns.names import is_code_name
from cfsql.sources.columns.profile import NEARLY_ALL
from cfsql.sources.ids import INTEGER_TYPES, is_fractional, is_nested, render_as_text
from cfsql.sources.options import DateOrder, DecimalMark, Notation, ReadOptions
from cfsql.sources.table import SourceTable, format_excerpt, get_view_column
from cfsql.sources.value_formats import AmbiguousValueError, list_blank_texts

# A list, because any three capitals would also match units and codes, as in 300 GSM.
_CURRENCY_WORD = (
    "AED|ARS|AUD|BDT|BGN|BHD|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|DZD|EGP|EUR|GBP|GHS|HKD|HUF|IDR|ILS"
    "|INR|IQD|ISK|JOD|JPY|KES|KRW|KWD|KZT|LKR|MAD|MXN|MYR|NGN|NOK|NZD|OMR|PEN|PHP|PKR|PLN|QAR|RMB"
    "|RON|RSD|RUB|SAR|SEK|SGD|THB|TND|TRY|TWD|UAH|USD|UYU|VND|XAF|XOF|ZAR"
    "|Rs|Rp|RM|TL|Ft|Kč|kr|lei|zł|руб|грн|円|元|원"
)
_CURRENCY_SIGN = r"(?:[A-Z]{1,2} ?)?\p{Sc}"  # $, €, R$ and US $
# A currency before a number, after its sign, which is group 1; or a currency after a number.
_CURRENCY_PATTERN = (
    rf"^([-−(]?)(?:{_CURRENCY_SIGN}\pZ*|(?:{_CURRENCY_WORD})(?:\.\pZ*|\pZ+))"
    rf"|\pZ*(?:{_CURRENCY_SIGN}|(?:{_CURRENCY_WORD})\.?)$"
)
_EMBEDDING_TYPE = re.compile(r"(FLOAT|DOUBLE)\[\d*\]")


class _NotNumberError(AmbiguousValueError):
    """A value that prevents a column from being parsed as numbers."""

    def __init__(self, value: str) -> None:
        hint = f"Correct it, or name it with {format_option('missing')}."
        super().__init__(value, f"is not a number.\n{hint}")


def is_embedding_type(type_name: str) -> bool:
    return _EMBEDDING_TYPE.fullmatch(type_name) is not None


def render_attributes(
    table: SourceTable,
    stored_types: Mapping[int, str | None],
    options: ReadOptions,
    notations: dict[int, Notation] | None = None,
) -> dict[int, Sql]:
    """Return an expression for each column index, as numbers or times if all its texts are.

    A column with a stored type gets that type, or a wider one if a number or a time needs it.
    `notations` resolves ambiguous values, by column index, and is updated with detected ones.
    """
    notations = {} if notations is None else notations
    text_indexes = [i for i, stored in stored_types.items() if _needs_parsing(table, i, stored)]
    summaries = _summarize_columns(table, text_indexes, options) if text_indexes else {}
    expressions = {}
    for index, stored_type in stored_types.items():
        cell, type_name = get_view_column(index), table.column_types[index]
        if index in summaries:
            parser = _ColumnParser(table, index, options, summaries[index], notations)
            cell = parser.render(stored_type)
        elif stored_type == "VARCHAR" and not is_nested(type_name):
            cell = render_as_text(cell, type_name)
        elif stored_type and index in text_indexes:  # every cell is blank
            cell = Sql(f"CAST(NULL AS {stored_type})")
        elif stored_type:
            cell = _convert_to_stored_type(table, index, cell, type_name, stored_type)
        expressions[index] = cell
    return expressions


def _needs_parsing(table: SourceTable, index: int, stored_type: str | None) -> bool:
    """Return True for text that may be of another type. In a typed source, it must be stored so."""
    is_untyped = stored_type != "VARCHAR" if stored_type else not table.is_typed
    return table.column_types[index] == "VARCHAR" and is_untyped


def _summarize_columns(
    table: SourceTable, indexes: list[int], options: ReadOptions
) -> dict[int, Any]:
    path = "sources/attributes/column_summary.sql"
    return inspect_texts(table, path, indexes, options, currency_pattern=_CURRENCY_PATTERN)


def inspect_texts(
    table: SourceTable, path: str, indexes: list[int], options: ReadOptions, **parameters: Any
) -> dict[int, Any]:
    """Run the query `path` on the columns `indexes` as text. Return its rows by column index."""
    cells = ", ".join(f"{get_view_column(index)}::VARCHAR" for index in indexes)
    rows = table.workspace.fetch_rows(
        path,
        tables={"raw_rows": f"SELECT [{cells}] AS cells FROM {table.view}"},
        column_indexes=indexes,
        blanks=list_blank_texts(options),
        **parameters,
    )
    return {row["column_index"]: row for row in rows}


@dataclass(frozen=True)
class _ColumnParser:
    """Parses a text column that has at least one value."""

    table: SourceTable
    index: int
    options: ReadOptions
    summary: dict[str, Any]  # its row of sql/sources/attributes/column_summary.sql
    notations: dict[int, Notation]  # see `render_attributes`

    @property
    def text(self) -> Sql:
        """An expression for the cell, with NULL for a text such as N/A."""
        cell = get_view_column(self.index)
        if not self.summary["has_blank_texts"]:  # hundreds of these tests are slow to plan
            return cell
        blanks = format_literal(list_blank_texts(self.options))
        return Sql(f"if(list_contains({blanks}, lower({cell})), NULL, {cell})")

    @property
    def distinct_texts(self) -> str:
        cells = f"SELECT DISTINCT {get_view_column(self.index)} FROM {self.table.view}"
        return f"SELECT {self.text} AS text FROM ({cells})"

    def _get_notation(self, literal_type: Any) -> Any:
        """Return the column's notation if it is a value of `literal_type`, and else None."""
        notation = self.notations.get(self.index)
        return notation if notation in get_args(literal_type) else None

    def render(self, stored_type: str | None) -> Sql:
        table, name = self.table, self.table.describe_column(self.index)
        try:
            parsed = self._parse(stored_type)
        except AmbiguousValueError as error:
            message = f"{table.label}: the {name} '{format_excerpt(error.value)}' {error.problem}"
            if stored_type:
                raise CfsqlError(message) from None
            log.warning(f"{message} Until then, {name} is text.")
            parsed = None
        if not stored_type:
            return parsed[0] if parsed else get_view_column(self.index)
        value, type_name = parsed or (self.text, "VARCHAR")
        return _convert_to_stored_type(table, self.index, value, type_name, stored_type)

    def _parse(self, stored_type: str | None) -> tuple[Sql, str] | None:
        """Return the column as numbers or times, and its type; or None if it is neither."""
        summary, family = self.summary, _get_type_family(stored_type) if stored_type else None
        if stored_type and not family:
            return None
        if summary["all_integers"]:
            return Sql(f"CAST({self.text} AS BIGINT)"), "BIGINT"
        is_numeric = summary["all_unformatted"] and summary["non_number"] is None
        if is_numeric and summary["is_castable"] and summary["has_decimal_point"]:
            self.notations[self.index] = "point"
            return Sql(f"CAST({self.text} AS DOUBLE)"), "DOUBLE"
        if summary["may_be_dates"] and family != "number":
            try:
                if times := self._parse_times():
                    return times
            except AmbiguousValueError:
                if stored_type:
                    raise
        is_code = is_code_name(self.table.column_names[self.index]) and family != "number"
        if family == "time" or (is_code and not summary["all_unformatted"]):
            return None
        try:
            return self._parse_numbers(), "DOUBLE"
        except _NotNumberError:
            # The warning is for prices with a stray word, not for text with a few numbers.
            if stored_type or NEARLY_ALL <= summary["number_count"] / summary["value_count"] < 1:
                raise
            return None

    def _parse_times(self) -> tuple[Sql, str] | None:
        """Parse times in the detected format, or else in that of the option `date_format`."""
        workspace, texts = self.table.workspace, self.distinct_texts
        stored_order = self._get_notation(DateOrder)
        for date_format in dict.fromkeys((None, self.options.date_format)):
            if date_format:
                formats = value_formats.expand_date_format(workspace, date_format)
                order = value_formats.get_date_order(date_format)
            else:
                try:
                    formats, order = value_formats.detect_date_formats(
                        workspace, texts, stored_order
                    )
                except AmbiguousValueError:
                    if self.options.date_format:
                        continue
                    raise
            if type_name := value_formats.find_time_type(workspace, texts, formats, date_format):
                if order:
                    self.notations[self.index] = order
                time = value_formats.render_parsed_time(self.text, formats, date_format)
                return Sql(f"CAST({time} AS {type_name})"), type_name
        return None

    def _parse_numbers(self) -> Sql:
        """Parse numbers as ratings are parsed, after removing a currency."""
        table, texts, currencies = self.table, self.distinct_texts, self.summary["currencies"] or []
        if self.summary["non_number"] is not None:
            raise _NotNumberError(self.summary["non_number"])
        if len(currencies) > 1:
            names = " and ".join(currencies[:3])
            problem = f"is among prices in {names}.\nConvert them to one currency."
            raise AmbiguousValueError(self.summary["currency_example"], problem)

        def remove_currency(text: str) -> str:
            pattern = format_literal(_CURRENCY_PATTERN)
            return f"regexp_replace({text}, {pattern}, '\\1')" if currencies else text

        query = f"SELECT NULL::DOUBLE AS value, {remove_currency('text')} AS text FROM ({texts})"
        evidence = value_formats.inspect_decimal_marks(table.workspace, query)
        # Beside 950, or with a currency, 1,249 is not a fraction with three decimals.
        has_commas = evidence["ambiguous_comma_text"] and not evidence["ambiguous_point_text"]
        default = self._get_notation(DecimalMark) or self.options.decimal
        has_semicolons = table.has_semicolon_delimiter
        if has_commas and not has_semicolons and (evidence["has_hundreds"] or currencies):
            default = default or "point"
        may_group_by_point = has_semicolons or bool(currencies)
        mark = value_formats.choose_decimal_mark(evidence, default, may_group_by_point)

        def render_number(text: str) -> Sql:
            return Sql(f"parse_number({remove_currency(text)}, {format_literal(mark or 'point')})")

        value_formats.define_number_macros(table.workspace)
        result = _check_conversion(table, f"({texts})", "text", render_number("text"))
        if result["unconverted_text"] is not None:
            raise _NotNumberError(result["unconverted_text"])
        if mark:
            self.notations[self.index] = mark
        return render_number(self.text)


def _get_type_family(type_name: str) -> str | None:
    if is_nested(type_name):
        return None
    if type_name in INTEGER_TYPES or is_fractional(type_name):
        return "number"
    return "time" if type_name.startswith(("DATE", "TIMESTAMP")) else None


def _check_conversion(
    table: SourceTable, rows: str, value: str, converted: str, is_equal: str = "TRUE"
) -> dict[str, Any]:
    cells = f"CAST({value} AS VARCHAR) AS text, {converted} AS converted, {is_equal} AS is_equal"
    tables = {"cells": f"SELECT {cells} FROM {rows}"}
    return table.workspace.fetch_row("sources/values/conversion.sql#cast", tables=tables)


def _convert_to_stored_type(
    table: SourceTable, index: int, value: Sql, type_name: str, stored_type: str
) -> Sql:
    """Return `value`, of type `type_name`, as `stored_type`; or unchanged if that is too narrow."""
    if type_name == stored_type:
        return value
    converted, family = Sql(f"try_cast({value} AS {stored_type})"), _get_type_family(stored_type)
    if stored_type == "VARCHAR":  # a cast would turn a list into its printed form
        converted = Sql("CAST(NULL AS VARCHAR)")
    if family is not None and family == _get_type_family(type_name):
        result = _check_conversion(table, table.view, value, converted, f"{converted} = {value}")
        return converted if result["is_exact"] or stored_type == "FLOAT" else value
    result = _check_conversion(table, table.view, value, converted)
    if (text := result["unconverted_text"]) is not None:
        raise CfsqlError(
            f"{table.label}: the {table.describe_column(index)} '{format_excerpt(text)}' is not"
            f" a {stored_type}, which is that column's type in the model.\n"
            "Correct it, or train again to change the type."
        )
    return converted
