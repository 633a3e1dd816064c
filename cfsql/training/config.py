"""The option groups of a training run, and their validation."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Self

from cfsql.algorithms import ALGORITHMS, get_algorithm_class
from cfsql.algorithms.base import Algorithm
from cfsql.db.connection import RuntimeOptions
from cfsql.errors import CfsqlError, format_option
from cfsql.options import Option, Options, reject_unknown_options
from cfsql.sources import ReadOptions
from cfsql.sources.options import CatalogOptions


@dataclass(frozen=True)
class ModelOptions(Options):
    title: ClassVar[str] = "The model"

    algorithm: Annotated[str, Option(f"One of: {', '.join(ALGORITHMS)}.")] = "auto"
    exclude_item: Annotated[
        tuple[str, ...], Option("An item, such as postage, to keep out of the model altogether.")
    ] = ()
    shortlist: Annotated[
        int | None,
        Option(
            "Best items to store for each user; 0 for none. Default: 100 if affordable.", 0, 10_000
        ),
    ] = None


@dataclass(frozen=True)
class EventOptions(Options):
    title: ClassVar[str] = "Event types"

    event: Annotated[
        tuple[str, ...],
        Option("TYPE=WEIGHT: 0 ignores an event type, and less is a dislike. Repeatable."),
    ] = ()
    seen_event: Annotated[
        tuple[str, ...],
        Option("An event type that makes its item seen. Repeatable. Default: purchases, or all."),
    ] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        self.parse_weights()

    def parse_weights(self) -> dict[str, float]:
        weights = {}
        for text in self.event:
            name, _, number = text.rpartition("=")
            try:
                weight = float(number)
            except ValueError:
                weight = math.nan
            if not name or not math.isfinite(weight):
                raise CfsqlError(
                    f"{format_option('event')} takes TYPE=WEIGHT, such as view=1, not {text!r}."
                )
            weights[name.strip().lower()] = weight
        return weights

    def parse_seen_types(self) -> list[str]:
        return [name.strip().lower() for name in self.seen_event]

    def to_json(self) -> dict[str, Any]:
        return {"event": list(self.event), "seen_event": list(self.seen_event)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(stored.get("event", ()), stored.get("seen_event", ()))  # format 1 has neither


@dataclass(frozen=True)
class PublishOptions(Options):
    title: ClassVar[str] = "Releasing"

    guard: Annotated[
        bool,
        Option("Keep the old model, and exit 3, if the data or the new model looks wrong."),
    ] = False
    keep: Annotated[
        int | None, Option("Earlier versions to keep for rollback. Default: as before, or 0.", 0)
    ] = None


def list_option_groups() -> list[type[Options]]:
    """Return the option groups that `TrainingConfig.parse` accepts."""
    algorithms = map(get_algorithm_class, ALGORITHMS)
    reading = ReadOptions, CatalogOptions, EventOptions
    return [ModelOptions, Algorithm, *reading, *algorithms, RuntimeOptions]


@dataclass(frozen=True)
class TrainingConfig:
    algorithm: Algorithm
    excluded_items: tuple[str, ...]
    read_options: ReadOptions
    runtime_options: RuntimeOptions
    event_options: EventOptions = field(default_factory=EventOptions)
    shortlist: int | None = None
    item_time_col: str | None = None

    @classmethod
    def parse(cls, options: dict[str, Any]) -> Self:
        """Sort `options` into their groups. Raise CfsqlError for one that no group accepts."""
        remaining = {name: value for name, value in options.items() if value is not None}
        model = ModelOptions.pop_from(remaining)
        read, runtime = ReadOptions.pop_from(remaining), RuntimeOptions.pop_from(remaining)
        events, catalog = EventOptions.pop_from(remaining), CatalogOptions.pop_from(remaining)
        algorithm = get_algorithm_class(model.algorithm).configure(remaining)
        for name in remaining:
            owners = [each for each in ALGORITHMS if name in get_algorithm_class(each).get_fields()]
            if owners:
                choices = " or ".join(format_option("algorithm", owner) for owner in owners)
                raise CfsqlError(
                    f"{format_option(name)} is not an option of {algorithm.name}.\n"
                    f"It requires {choices}."
                )
        if remaining:  # listing the groups imports every algorithm
            reject_unknown_options(remaining, *list_option_groups())
        return cls(
            algorithm,
            model.exclude_item,
            read,
            runtime,
            events,
            model.shortlist,
            catalog.item_time_col,
        )
