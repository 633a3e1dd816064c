"""Statistics of each column's values, from a sample of a table's rows."""

import math
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

from cfsql.db.templates import Sql
from cfsql.sources import value_formats
from cfsql.sources.columns.names import NUMBER_PATTERN
from cfsql.sources.event_names import EventMeaning, classify_event_type
from cfsql.sources.options import ReadOptions
from cfsql.sources.table import SourceTable, define_view, get_view_column
from cfsql.sources.value_formats import MIN_CALENDAR_SECONDS, is_serial_day_range

FIRST_ROWS = 5_000
_RANDOM_ROWS = 50_000  # enough for IDs to repeat, even among millions of them
_MAX_FULL_SAMPLE_COLUMNS = 40  # a wider table's sample has proportionally fewer rows
MIN_EVIDENCE_ROWS = 20  # a pattern in fewer rows may be a coincidence
MANY_ROWS = 100  # from here on, it is suspicious if no ID repeats
MANY_IDS = 10  # fewer distinct values are more often a category, such as a device, than IDs
NEARLY_ALL = 0.9
MAX_EVENT_TYPES = 100
MAX_UNNAMED_EVENT_TYPES = 20  # if only its values identify the event column

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY = "[0-3]?\\d"
_DATE_PATTERN = (
    rf"^(\d{{4}}[-/.][01]?\d[-/.]{_DAY}|{_DAY}[-/.]{_DAY}[-/.](19|20)?\d\d"
    rf"|([a-z]{{3}},? )?({_DAY}[-/ ]{_MONTH}|{_MONTH} {_DAY})[-/, ]+\d{{2,4}})($|[ t,:])"
)
_EXAMPLE_COUNT = 200  # more than the event types of any log, and few enough to examine in Python
_MAX_CELL_LENGTH = 100
_MIN_PROSE_LENGTH = 70  # on average, which few titles reach
_NUMBER_START = re.compile(r"[-+−(]?[.,]?\d")
_DURATION = re.compile(r"\d+:\d\d(:\d\d)?(\.\d+)?( ?[ap]m)?|(\d+ ?(h|hr|m|min|s|sec)s? ?)+", re.I)

type Sampler = Callable[[SourceTable, int, bool], SourceTable]  # the signature of `draw_sample`


@dataclass(frozen=True)
class ColumnProfile:
    """A column's row of sql/sources/profile/columns.sql and of sql/sources/profile/order.sql."""

    index: int
    name: str = ""  # blank if the table has no header
    value_count: int = 0
    distinct_count: int = 0
    top_value: str = ""
    top_value_count: int = 0
    second_value_count: int = 0
    number_fraction: float = 0
    non_integer_fraction: float = 0
    date_fraction: float = 0
    vote_fraction: float = 0
    dislike_fraction: float = 0
    flag_fraction: float = 0
    low: float = 0
    high: float = 0
    increase_count: int = 0
    decrease_count: int = 0
    counter_fraction: float = 0
    examples: dict[str, int] = field(default_factory=dict)  # the first values, and their row counts

    @property
    def repeat_count(self) -> int:
        return self.value_count - self.distinct_count

    @property
    def has_enough_values(self) -> bool:
        return self.value_count >= MIN_EVIDENCE_ROWS

    @property
    def is_unique(self) -> bool:
        return self.has_enough_values and not self.repeat_count

    @property
    def is_line_number(self) -> bool:
        return self.is_unique and self.counter_fraction >= NEARLY_ALL

    @property
    def has_numbers(self) -> bool:
        return self.number_fraction > 0.5

    @property
    def has_dates(self) -> bool:
        return self.date_fraction > 0.5

    @property
    def has_votes(self) -> bool:
        return self.vote_fraction > 0.5

    @property
    def has_times(self) -> bool:
        return self.has_dates or self.has_timestamps

    @property
    def has_timestamps(self) -> bool:
        """Whether the numbers are dates such as 20240131, or Unix times from 1990 on."""
        ranges = [(19000101 * unit, 21001231 * unit) for unit in (1, 1e6)]
        ranges += [(6.3e8 * unit, (time.time() + 1e8) * unit) for unit in (1, 1e3, 1e6, 1e9)]
        return self.has_numbers and any(low <= self.low <= self.high <= top for low, top in ranges)

    @property
    def may_be_times(self) -> bool:
        is_in_range = self.high >= MIN_CALENDAR_SECONDS or is_serial_day_range(self.low, self.high)
        return self.has_times or is_in_range

    @property
    def is_ascending(self) -> bool:
        """Whether the numbers increase at least twice as often as they decrease."""
        return self.increase_count >= max(2 * self.decrease_count, 1)

    @property
    def has_labels(self) -> bool:
        """Whether the cells are text: none is a vote or a flag, or starts with a number."""
        is_numeric = self.number_fraction or any(map(_NUMBER_START.match, self.examples))
        return bool(self.examples) and not (is_numeric or self.vote_fraction or self.flag_fraction)

    @property
    def is_prose(self) -> bool:
        return sum(map(len, self.examples)) > _MIN_PROSE_LENGTH * len(self.examples)

    @property
    def has_durations(self) -> bool:
        """Whether the cells are durations or times of day, such as 00:04:30 or 1h 5m."""
        duration_count = sum(bool(_DURATION.fullmatch(cell)) for cell in self.examples)
        return 2 * duration_count > len(self.examples)

    @cached_property
    def event_meanings(self) -> dict[str, EventMeaning]:
        """The meaning of each value that names an event type, if the column has few values."""
        if self.has_numbers or self.distinct_count > MAX_EVENT_TYPES:
            return {}
        return {cell: meaning for cell in self.examples if (meaning := classify_event_type(cell))}

    @property
    def has_event_words(self) -> bool:
        """Whether most cells name an event type such as view or buy, and not all are votes."""
        event_count = sum(self.examples[cell] for cell in self.event_meanings)
        return 2 * event_count > self.value_count and self.vote_fraction < 1

    @property
    def has_event_types(self) -> bool:
        """Whether the cells are several recurring event types."""
        max_count = min(MAX_UNNAMED_EVENT_TYPES, self.value_count / 2)
        has_few_values = 1 < self.distinct_count <= max_count
        return has_few_values and self.has_event_words and len(self.event_meanings) > 1


@dataclass(frozen=True)
class Agreement:
    """How far an ID determines a column: a row of sql/sources/profile/agreement.sql."""

    repeat_count: int = 0
    observed: float = 0
    expected: float = 1

    @property
    def kappa(self) -> float:
        """Cohen's kappa: 1 if the ID determines the value, and 0 if they are independent."""
        return (self.observed - self.expected) / (1 - self.expected) if self.expected < 1 else 0

    @property
    def is_significant(self) -> bool:
        """Whether enough repeats would disagree if the ID and the value were independent."""
        return self.repeat_count * (1 - self.expected) >= MIN_EVIDENCE_ROWS

    @property
    def is_constant(self) -> bool:
        """Whether the value is constant for each ID, and that is not a coincidence."""
        if self.kappa <= 0.95:
            return False
        # Independent values would all agree with the probability expected ** repeat_count.
        return -self.repeat_count * math.log(self.expected) >= MIN_EVIDENCE_ROWS


def draw_sample(table: SourceTable, row_count: int, is_random: bool) -> SourceTable:
    """Return a table whose first `row_count` rows are the sample. A random one costs a scan."""
    if not is_random:
        return table
    cells = ", ".join(map(get_view_column, range(len(table.column_names))))
    numbered_rows = f"(SELECT *, row_number() OVER () AS position FROM {table.view})"
    rows = table.view if table.is_typed else numbered_rows
    sample = f"FROM {rows} ORDER BY hash(position) ASC LIMIT {row_count}"
    query = f"SELECT {cells} FROM ({sample}) ORDER BY position ASC"
    return replace(table, view=define_view(table.workspace, query))


class TableProfile:
    """The column profiles of a table's first rows or, if `is_random`, of a random sample.

    The workspace holds one sample at a time, so only the latest profile can measure agreement.
    """

    def __init__(
        self, table: SourceTable, options: ReadOptions, is_random: bool, sampler: Sampler
    ) -> None:
        width = len(table.column_names)
        max_cell_count = (_RANDOM_ROWS if is_random else FIRST_ROWS) * _MAX_FULL_SAMPLE_COLUMNS
        limit = max_cell_count // max(width, _MAX_FULL_SAMPLE_COLUMNS)
        sample = sampler(table, limit, is_random)
        self._workspace = workspace = sample.workspace
        texts = (f"left({get_view_column(i)}::VARCHAR, {_MAX_CELL_LENGTH})" for i in range(width))
        cells = ", ".join(texts)
        scan = sample.spill_query(f"SELECT [{cells}] AS cells FROM {sample.view} LIMIT {limit}")
        sampled_rows = define_view(workspace, f"FROM {scan}", Sql("sampled_rows"))
        path, tables = "sources/profile/cells.sql", {"sampled_rows": sampled_rows}
        blanks = value_formats.list_blank_texts(options)
        sampled_cells = workspace.create_table("sampled_cells", path, tables=tables, blanks=blanks)
        self._tables = {"sampled_cells": sampled_cells}
        date_format = options.date_format or "%Y-%m-%d"
        value_formats.validate_date_format(workspace, date_format)
        value_rows = workspace.fetch_rows(
            "sources/profile/columns.sql",
            tables=self._tables,
            number_pattern=NUMBER_PATTERN,
            date_pattern=_DATE_PATTERN,
            date_format=date_format,
            votes=value_formats.VOTES,
            flags=value_formats.FLAGS,
            dislikes=value_formats.DISLIKES,
            example_count=_EXAMPLE_COUNT,
        )
        order_rows = workspace.fetch_rows("sources/profile/order.sql", tables=self._tables)
        self.columns = [ColumnProfile(index, name) for index, name in enumerate(table.column_names)]
        for row in (*value_rows, *order_rows):
            index = row.pop("column_index")
            self.columns[index] = replace(self.columns[index], **row)
        self.row_count = workspace.count_rows(sampled_rows)
        self.has_all_rows = self.row_count < limit
        self._agreements: dict[tuple[int, int | None], dict[int, Agreement]] = {}

    def measure_agreement(self, index: int, id_index: int, other_id_index: int | None) -> Agreement:
        """Return how far the column `id_index` determines the column `index`.

        Rows that repeat both IDs count once.
        """
        if not self.columns[id_index].repeat_count:
            return Agreement()
        key = id_index, other_id_index
        if key not in self._agreements:
            parameters = {"id_index": id_index, "other_id_index": other_id_index}
            path = "sources/profile/agreement.sql"
            rows = self._workspace.fetch_rows(path, tables=self._tables, **parameters)
            self._agreements[key] = {row.pop("column_index"): Agreement(**row) for row in rows}
        return self._agreements[key].get(index, Agreement())
