"""Chooses the attribute that says when each item was published, and parses it as event times are.

A model stores the attribute as it was read, and an `ItemTimeColumn`. Each run derives the times
from those two, so they follow every merge of the attributes.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from cfsql.db.progress import log
from cfsql.db.templates import Sql, TableName, add_column_aliases, quote_identifier, render_sql
from cfsql.db.workspace import Workspace
from cfsql.errors import CfsqlError, format_option
from cfsql.sources import value_formats
from cfsql.sources.attributes import AttributeSource
from cfsql.sources.cells import scan_table
from cfsql.sources.columns.mapping import ColumnMapping, find_column, resolve_column_option
from cfsql.sources.columns.names import rank_publication_name
from cfsql.sources.columns.profile import NEARLY_ALL
from cfsql.sources.ids import is_nested
from cfsql.sources.options import NO_COLUMN, DateOrder, DetectedFormat, ReadOptions
from cfsql.sources.parsing import parse_times
from cfsql.sources.table import SourceTable, define_view, format_excerpt, get_view_column
from cfsql.sources.value_formats import AmbiguousValueError

_OPTION = "item_time_col"
# The zero dates of Unix (also in western time zones), of spreadsheets and of SQL Server, and a
# common "never". Others, such as 0001-01-01 and 9999-12-31, are outside _VALID_YEARS.
_PLACEHOLDER_DATES = ["1970-01-01", "1969-12-31", "1899-12-30", "1899-12-31", "1900-01-01"]
_PLACEHOLDER_DATES += ["1753-01-01", "2099-12-31"]
_VALID_YEARS = [1001, 2099]


@dataclass(frozen=True)
class ItemTimeColumn:
    """A model's choice of the attribute with publication times, and how that is written."""

    name: str | None  # None if the option turned publication times off
    date_format: str | None = None
    date_order: DateOrder | None = None
    missing: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "date_format": self.date_format,
            "date_order": self.date_order,
            "missing": list(self.missing),
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        missing = tuple(stored["missing"])
        return cls(stored["name"], stored["date_format"], stored["date_order"], missing)


class ItemTimes(NamedTuple):
    column: ItemTimeColumn | None = None  # None until one is detected or specified
    table: TableName | None = None  # item_id and published_at, for each item that has a time


class _ParsedColumn(NamedTuple):
    column: ItemTimeColumn
    table: TableName  # has the columns of sql/sources/attributes/item_times.sql#parsed
    time_count: int
    unparsed_count: int


@dataclass(frozen=True)
class ItemTimeReader:
    """Reads publication times from `attributes`, which has one row for each item."""

    workspace: Workspace
    attributes: TableName | None
    source: AttributeSource | None = None  # this run's items file, which `attributes` includes
    options: ReadOptions = field(default_factory=ReadOptions)

    def stage_times(self, option: str | None, stored: ItemTimeColumn | None) -> ItemTimes:
        """Use the column that `option` specifies, or else the `stored` one, or else detect one."""
        if option is not None and option.lower() == NO_COLUMN:
            return ItemTimes(ItemTimeColumn(None))
        if option is None and stored is not None and stored.name is None:
            return ItemTimes(stored)
        if option is not None:
            parsed = self._parse_specified(option, stored)
        elif stored is not None:
            parsed = self._parse_or_raise(stored)
        elif detected := self._detect_column():
            parsed = detected
        else:
            return ItemTimes()
        self._report_times(parsed, is_new=not stored or stored.name != parsed.column.name)
        path, tables = "sources/attributes/item_times.sql#times", {"parsed": parsed.table}
        table = self.workspace.create_table("item_publication_times", path, tables=tables)
        return ItemTimes(parsed.column, table)

    @property
    def _label(self) -> str:
        return self.source.table.label if self.source else "The model's catalog"

    def _get_column_types(self) -> dict[str, str]:
        if not self.attributes:
            return {}
        relation = self.workspace.con.table(self.attributes)
        return dict(zip(relation.columns, map(str, relation.types), strict=True))

    def _detect_column(self) -> _ParsedColumn | None:
        """Return the best named column of `source` in which most values are times."""
        if not (source := self.source):
            return None
        names = source.attribute_names
        ranks = {i: rank for i, name in names.items() if (rank := rank_publication_name(name))}
        for index in sorted(ranks, key=ranks.__getitem__):
            with suppress(AmbiguousValueError):
                parsed = self._parse_column(ItemTimeColumn(names[index]))
                if parsed.time_count > parsed.unparsed_count and _is_constant_by_item(
                    source, index
                ):
                    return parsed
        return None

    def _parse_specified(self, option: str, stored: ItemTimeColumn | None) -> _ParsedColumn:
        name = self._resolve_option(option)
        is_stored = stored and (stored.name or "").lower() == name.lower()
        parsed = self._parse_or_raise(stored if stored and is_stored else ItemTimeColumn(name))
        if not parsed.time_count:
            example = self._find_unparsed_example(parsed)
            problem = "it is blank" if example is None else f"'{example}' is not a date or a time"
            raise CfsqlError(
                f"{self._label} has no times for {format_option(_OPTION, option)}: {problem}.\n"
                f"Specify another column, or its {format_option('date_format')}, or"
                f" {format_option(_OPTION, NO_COLUMN)}."
            )
        return parsed

    def _resolve_option(self, option: str) -> str:
        """Return the attribute that `option` refers to: of `source`, or by name of the model."""
        source, types = self.source, self._get_column_types()
        is_in_source = source and (
            option.isdecimal() or find_column(source.table, option) is not None
        )
        if not is_in_source:
            stored = SourceTable(self.workspace, "", Sql(""), list(types), [], is_typed=True)
            if index := find_column(stored, option):  # column 0 is the ID
                return stored.column_names[index]
        if source is None:
            raise CfsqlError(
                f"The model has no item attribute named {format_excerpt(option)!r} for"
                f" {format_option(_OPTION)}. Its attributes:"
                f" {format_excerpt(', '.join(list(types)[1:]), 300) or 'none'}.\n"
                f"Specify one by name, or add the column with {format_option('items')}."
            )
        index = resolve_column_option(source.table, option, _OPTION)
        if index not in source.attribute_names:
            raise CfsqlError(
                f"{self._label}: {source.table.describe_column(index)} is the item's ID, or does"
                f" not describe the item, so it cannot be {format_option(_OPTION)}.\n"
                "Specify a column with one time for each item."
            )
        return source.attribute_names[index]

    def _parse_or_raise(self, column: ItemTimeColumn) -> _ParsedColumn:
        try:
            return self._parse_column(column)
        except AmbiguousValueError as error:
            value = format_excerpt(error.value)
            raise CfsqlError(
                f"{self._label}: the {column.name} '{value}' {error.problem}"
            ) from None

    def _parse_column(self, column: ItemTimeColumn) -> _ParsedColumn:
        """Parse in the detected format, or with `date_format` if that gives more times.

        That option may describe only the events.
        """
        missing = tuple(dict.fromkeys((*column.missing, *self.options.missing)))
        date_format = self.options.date_format
        if column.date_format or not date_format:
            return self._parse_cells(replace(column, missing=missing), "parsed_item_times")
        column = replace(column, missing=missing)
        formatted = self._parse_cells(replace(column, date_format=date_format), "formatted_times")
        try:
            detected = self._parse_cells(column, "parsed_item_times")
        except AmbiguousValueError:
            return formatted
        return formatted if formatted.time_count > detected.time_count else detected

    def _parse_cells(self, column: ItemTimeColumn, table_name: str) -> _ParsedColumn:
        workspace, types = self.workspace, self._get_column_types()
        options = ReadOptions(date_format=column.date_format, missing=column.missing)
        # A merge may have changed the case of the name.
        name = next(name for name in types if name.lower() == (column.name or "").lower())
        cell = quote_identifier(name)
        query = render_sql(
            "sources/attributes/item_times.sql#cells",
            tables={"attribute_rows": self.attributes},
            column=Sql(f"CAST({cell} AS VARCHAR)") if is_nested(types[name]) else cell,
            blanks=[*value_formats.list_blank_texts(options), *map(str.lower, column.missing)],
            placeholder_pattern=value_formats.PLACEHOLDER_PATTERN,
        )
        view, column_types = define_view(workspace, query), [types["item_id"], types[name]]
        table = SourceTable(workspace, self._label, view, ["item_id", name], column_types, True)
        scanned = scan_table(
            ColumnMapping(table, options, False, {"user": 0, "item": 0, "time": 1})
        )
        earlier = DetectedFormat(date_order=column.date_order)
        cells, time, detected = parse_times(scanned, f"FROM {scanned.cells}", earlier)
        placeholder_days = map(value_formats.parse_epoch_day, _PLACEHOLDER_DATES)
        if detected.time_unit == "steps":  # such numbers order events, but date nothing
            time = f"if(time_number IS NULL, {time}, NULL)"
        parsed = workspace.create_table(
            table_name,
            "sources/attributes/item_times.sql#parsed",
            tables={"cells": cells},
            id_type=Sql(types["item_id"]),
            time=Sql(time),
            placeholder_days=[*placeholder_days, *value_formats.list_missing_days(options)],
            years=_VALID_YEARS,
        )
        path = "sources/attributes/item_times.sql#counts"
        counts = workspace.fetch_row(path, tables={"parsed": parsed})
        column = replace(column, date_order=detected.date_order or column.date_order)
        return _ParsedColumn(column, parsed, **counts)

    def _find_unparsed_example(self, parsed: _ParsedColumn) -> str | None:
        text = self.workspace.fetch_row(
            "sources/attributes/item_times.sql#unparsed_example",
            tables={"attribute_rows": self.attributes, "parsed": parsed.table},
            column=quote_identifier(parsed.column.name or ""),
        )["text"]
        return text and format_excerpt(text)

    def _report_times(self, parsed: _ParsedColumn, *, is_new: bool) -> None:
        """Log a newly chosen column, and warn of its values that are not times."""
        name = format_excerpt(parsed.column.name or "")
        if is_new:
            log.info(f"Publication times: {name}, for {parsed.time_count:,} items.")
        if parsed.unparsed_count and (is_new or self.source):
            log.warning(
                f"{parsed.unparsed_count:,} item(s) have no publication time, because their {name},"
                f" such as '{self._find_unparsed_example(parsed)}', is not a date or a time."
            )


def _is_constant_by_item(source: AttributeSource, index: int) -> bool:
    """Return False for the times of events, such as created_at where order lines are the items."""
    table = source.table
    rows = add_column_aliases(table.view, id=source.id_value, cell=get_view_column(index))
    path = "sources/attributes/item_times.sql#constant_fraction"
    return table.workspace.fetch_row(path, tables={"source_rows": rows})["fraction"] >= NEARLY_ALL
