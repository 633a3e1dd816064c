"""How a source is read: the caller's options, and the detected format that later batches reuse."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar, Literal, Self

from cfsql.db.templates import ENTITY_TYPES
from cfsql.options import Option, Options

Feedback = Literal["explicit", "implicit", "binary"]
FeedbackBasis = Literal["option", "columns", "values"]  # what determined the feedback type
NO_COLUMN = "none"


@dataclass(frozen=True)
class ReadOptions(Options):
    title: ClassVar[str] = "Reading the source"

    user_col: Annotated[str | None, Option("The user column: a name, or a position from 1.")] = None
    item_col: Annotated[str | None, Option("The item column: a name, or a position from 1.")] = None
    rating_col: Annotated[
        str | None, Option("The column of ratings or counts: a name, a position, or none.")
    ] = None
    time_col: Annotated[str | None, Option("The time column: a name, a position, or none.")] = None
    event_col: Annotated[
        str | None, Option("The column of event types: a name, a position, or none.")
    ] = None
    order_col: Annotated[
        str | None, Option("Integers that order each user's rows: a name or a position.")
    ] = None
    feedback: Annotated[
        Feedback | None,
        Option("Whether values are ratings, counts or to be ignored. Default: from the data."),
    ] = None
    wide: Annotated[bool, Option("Read a matrix: a row for each user, a column for each item.")] = (
        False
    )
    skip_col: Annotated[
        tuple[str, ...], Option("With --wide, a column that is not an item. Repeatable.")
    ] = ()
    missing: Annotated[tuple[str, ...], Option("A value that means unrated. Repeatable.")] = ()
    encoding: Annotated[
        str | None, Option("Encoding of text files, such as windows-1252. Default: UTF-8.")
    ] = None
    delimiter: Annotated[
        str | None, Option("What separates the fields of a line. Default: from the data.")
    ] = None
    header: Annotated[
        Literal["yes", "no"] | None,
        Option("Whether the first row names the columns. Default: from the data."),
    ] = None
    decimal: Annotated[
        Literal["point", "comma"] | None, Option("The decimal mark. Default: from the data.")
    ] = None
    date_format: Annotated[
        str | None, Option("How dates are written, such as %d/%m/%Y. Default: from the data.")
    ] = None

    def get_column(self, role: str) -> str | None:
        """Return the column option of `role`, such as `item_col` for "item"."""
        return getattr(self, f"{role}_col")


@dataclass(frozen=True)
class CatalogOptions(Options):
    title: ClassVar[str] = "Reading the catalog"

    item_time_col: Annotated[
        str | None,
        Option("The column of --items with publication times: a name, a position, or none."),
    ] = None


DateOrder = Literal["day_first", "month_first"]
DecimalMark = Literal["point", "comma"]
# "steps" are numbers too small to be calendar times. "subseconds" have a unit for each magnitude.
TimeUnit = Literal[
    "packed_date", "packed_datetime", "serial_days", "steps", "seconds", "subseconds"
]
Notation = DecimalMark | DateOrder  # what resolves a column's ambiguous numbers or dates
# By entity type, the notation of each attribute column, by its name in lower case.
AttributeNotations = dict[str, dict[str, Notation]]


@dataclass(frozen=True)
class DetectedFormat:
    """A later batch is read in this format wherever its own values are ambiguous."""

    # By role: the header, the position from 1 if there is no header, or None if there is no column.
    columns: dict[str, str | int | None] = field(default_factory=dict)
    column_count: int | None = None
    placeholder_ids: dict[str, list[str]] = field(default_factory=dict)  # of "user" and of "item"
    date_format: str | None = None
    date_order: DateOrder | None = None
    decimal_mark: DecimalMark | None = None
    time_unit: TimeUnit | None = None
    options: dict[str, Any] = field(default_factory=dict)  # specified for the first source
    missing: tuple[str, ...] = ()  # the --missing values of all batches
    attribute_notations: AttributeNotations = field(default_factory=dict)

    @property
    def column_names(self) -> dict[str, str]:
        """The header of each role that has one."""
        return {role: name for role, name in self.columns.items() if isinstance(name, str)}

    def complete_options(self, options: ReadOptions, *names: str) -> ReadOptions:
        """Return `options`, with the first source's value for each of `names` that is unset."""
        stored = {name: self.options[name] for name in names if name in self.options}
        absent = {name: value for name, value in stored.items() if not getattr(options, name)}
        return replace(options, **absent)

    def add_missing_values(self, options: ReadOptions) -> ReadOptions:
        """Return `options`, with the `--missing` values of all earlier batches."""
        return replace(options, missing=tuple(dict.fromkeys((*self.missing, *options.missing))))

    def merge_later(self, later: Self) -> Self:
        """Return this format, with its unset fields filled from a `later` batch."""
        first = self if self.columns else later
        ids, later_ids = self.placeholder_ids, later.placeholder_ids
        placeholder_ids = {
            entity_type: sorted({*ids.get(entity_type, ()), *later_ids.get(entity_type, ())})
            for entity_type in ids | later_ids
        }
        return replace(
            first,
            placeholder_ids=placeholder_ids,
            date_format=self.date_format or later.date_format,
            date_order=self.date_order or later.date_order,
            decimal_mark=self.decimal_mark or later.decimal_mark,
            time_unit=self.time_unit or later.time_unit,
            missing=tuple(dict.fromkeys((*self.missing, *later.missing))),
            attribute_notations=self.attribute_notations,
        )

    def add_attribute_notations(self, notations: AttributeNotations) -> Self:
        """Return this format with `notations`, which replace those of the same columns."""
        stored = self.attribute_notations
        merged = {key: stored.get(key, {}) | notations.get(key, {}) for key in stored | notations}
        return replace(self, attribute_notations=merged)

    def to_json(self) -> dict[str, Any]:
        return {
            "columns": self.columns,
            "column_count": self.column_count,
            "placeholder_ids": self.placeholder_ids,
            "options": self.options,
            "missing": list(self.missing),
            "attribute_notations": self.attribute_notations,
            "date_format": self.date_format,
            "date_order": self.date_order,
            "decimal_mark": self.decimal_mark,
            "time_unit": self.time_unit,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Parse the result of `to_json`, or the `column_names` of a format 2 model or store."""
        if "columns" in stored:
            return cls(
                stored["columns"],
                stored["column_count"],
                stored["placeholder_ids"],
                date_format=stored.get("date_format"),
                date_order=stored.get("date_order"),
                decimal_mark=stored.get("decimal_mark"),
                time_unit=stored.get("time_unit"),
                options=stored["options"],
                missing=tuple(stored["missing"]),
                attribute_notations=stored.get("attribute_notations", {}),
            )
        return cls(
            columns={role: name for role, name in stored.items() if not role.startswith("no_")},
            placeholder_ids={k: [stored[f"no_{k}"]] for k in ENTITY_TYPES if f"no_{k}" in stored},
        )
