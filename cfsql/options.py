"""Typed options: one definition for the CLI, Python and CREATE MODEL's OPTIONS.

A group of options is a frozen dataclass whose fields are `Annotated[type, Option(...)]`.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    Self,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from cfsql.errors import CfsqlError, format_option, format_suggestion


@dataclass(frozen=True)
class Option:
    """The help text and the valid range of an option."""

    help: str
    minimum: float = -math.inf
    maximum: float = math.inf


@dataclass(frozen=True)
class Field:
    """One option of a group. `value_type` is int, float, bool, str, or tuple if repeatable."""

    name: str
    value_type: type
    choices: tuple[str, ...]
    option: Option

    @property
    def flag(self) -> str:
        """The option's name in the syntax of the current caller."""
        return format_option(self.name)

    def parse(self, value: Any) -> Any:
        """Return `value` as `value_type`, or raise a CfsqlError that names the valid values."""
        if self.value_type is tuple and isinstance(value, Mapping):
            return tuple(f"{key}={each}" for key, each in value.items())
        if self.value_type is tuple:
            is_sequence = isinstance(value, Iterable) and not isinstance(value, str)
            return tuple(map(str, value if is_sequence else [value]))
        if self.value_type is bool:
            if not isinstance(value, bool):
                raise CfsqlError(f"{self.flag} takes true or false, not {value!r}.")
            return value
        if self.value_type is not str:
            return self._parse_number(value)
        if self.choices and value not in self.choices:
            raise CfsqlError(
                f"{self.flag} cannot be {value!r}. {format_suggestion(str(value), self.choices)}"
            )
        return str(value)

    def _parse_number(self, value: Any) -> float:
        try:
            number = float(value)
        except TypeError, ValueError:
            number = math.nan
        low, high = self.option.minimum, self.option.maximum
        is_valid = math.isfinite(number) and low <= number <= high and not isinstance(value, bool)
        if not is_valid or self.value_type(number) != number:
            expected = "a whole number" if self.value_type is int else "a number"
            expected += f" from {low:,.12g}" if low > -math.inf else ""
            expected += f" up to {high:,.12g}" if high < math.inf else ""
            raise CfsqlError(f"{self.flag} takes {expected}, not {value!r}.")
        return self.value_type(number)


@dataclass(frozen=True)
class Options:
    """Base of every group of options. None lets cfsql choose the value."""

    title: ClassVar[str] = "Options"  # its heading in --help

    def __post_init__(self) -> None:
        for name, field in self.get_fields().items():
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, field.parse(value))

    @classmethod
    def get_fields(cls) -> dict[str, Field]:
        return _collect_fields(cls)  # type: ignore[arg-type]

    @classmethod
    def pop_from(cls, options: dict[str, Any]) -> Self:
        """Remove this group's entries from `options`, and return the group built from them."""
        values = {name: options.pop(name) for name in cls.get_fields() if name in options}
        return cls(**{name: value for name, value in values.items() if value is not None})


@cache
def _collect_fields(group: type) -> dict[str, Field]:
    fields = {}
    for name, hint in get_type_hints(group, include_extras=True).items():
        if get_origin(hint) is Annotated:
            value_type, option = get_args(hint)
            if get_origin(value_type) in (Union, UnionType):
                (value_type,) = set(get_args(value_type)) - {NoneType}
            choices = get_args(value_type) if get_origin(value_type) is Literal else ()
            fields[name] = Field(
                name, str if choices else get_origin(value_type) or value_type, choices, option
            )
    return fields


def reject_unknown_options(options: dict[str, Any], *groups: type[Options]) -> None:
    """Raise a CfsqlError if `options` has a name that none of `groups` defines."""
    known = dict.fromkeys(field for group in groups for field in group.get_fields())
    if name := next((name for name in options if name not in known), None):
        raise CfsqlError(f"There is no option {name!r}. {format_suggestion(name, known)}")
