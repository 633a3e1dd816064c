"""The description of a score: features, each the product of a user side and an item side.

Both SQL (sql/serving/scores) and the batch scorer (products.py, blend.py) compute what these
classes describe. The functions render the queries that they share.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from cfsql.algorithms.statistics import DatasetStatistics
from cfsql.db.templates import (
    ObjectNames,
    Sql,
    SqlRenderer,
    add_column_aliases,
    build_union,
    join_sql,
)

CONTEXTS = ("ahead", "next", "session")  # of a request; see sql/algorithms/blend/contexts.sql
_MIN_STEP_WEIGHT = 0.02  # below this, an earlier step is not worth the cost of joining its links


class Channel(NamedTuple):
    """Weights a user's latest items by `decay` per step, from `lag` steps before the latest."""

    lag: int
    decay: float

    @property
    def last_step(self) -> int:
        """The largest number of steps back at which an item has a weight."""
        return self.lag + (int(math.log(_MIN_STEP_WEIGHT, self.decay)) if self.decay else 0)


class Feature(NamedTuple):
    """The product of one column of a signal's `users` and one of its `items`."""

    name: str
    user_column: str = "weight"
    item_column: str = "weight"
    group: str | None = None  # the row of `explain_score` that sums it with other features


@dataclass(frozen=True, kw_only=True)
class Signal:
    """Features that share one sparse join.

    `users` has request, key and the features' user columns. It may read cfsql_requests and
    cfsql_history, which has a column for each of `channels` if there is a `timeline`.
    `items` has key, item_idx and the features' item columns.
    """

    features: list[Feature]
    users: Sql
    items: Sql
    prior: Sql | None = None  # item_idx and <feature>_prior, which is added to a positive product
    timeline: Sql | None = None  # the table of sql/algorithms/sequence/timeline.sql
    channels: dict[str, Channel] = field(default_factory=dict)
    users_without_recent: Sql | None = None  # a simpler `users`, if no request has recent items


@dataclass(frozen=True, kw_only=True)
class DenseSignal(Signal):
    """Inner products of a request's vector with `items`, which has item_idx and factors.

    The keys of `users` are items: a request's vector is a weighted sum of `fold_in` vectors.
    """

    user_vectors: Sql | None  # a table of user_idx and factors, added to the first feature's
    fold_in: Sql  # a table of item_idx and factors
    is_quantized: bool  # see `quantize_vectors`


@dataclass(frozen=True)
class Repeats:
    """The score of an item in the user's history (see sql/serving/scores/terms.sql)."""

    weights: list[list[float]]  # for each context: the factor, then the habit features' weights
    items: Sql  # the table of sql/algorithms/repeats/items.sql

    @property
    def parameters(self) -> dict[str, object]:
        return {
            "factors": [row[0] for row in self.weights],
            "habit_weights": [row[1:] for row in self.weights],
        }


@dataclass(frozen=True)
class Score:
    """One additive score. Without `weights` it is the only feature of its only signal.

        score = prior + Σ weight * ln(1 + max(feature, 0) / scale)

    `weights` and `scales` have a row for each of CONTEXTS, and a column for each feature.
    """

    signals: list[Signal]
    weights: list[list[float]] | None = None
    scales: list[list[float]] | None = None  # None in a hybrid of format 1
    priors: Sql | None = None  # a table of item_idx and scores, one for each context
    repeats: Repeats | None = None

    @property
    def is_normalized_per_request(self) -> bool:
        """True if an item's score depends on the other items (see sql/serving/format_1)."""
        return self.weights is not None and self.scales is None


@dataclass(frozen=True, kw_only=True)
class ModelRenderer(SqlRenderer):
    """The renderer of one algorithm in one model."""

    object_names: ObjectNames
    statistics: DatasetStatistics

    def get_model_name(self, logical_name: str) -> Sql:
        """Return the name that `model.<logical_name>` has in the database."""
        return self.object_names.get_internal_name(logical_name)

    def get_algorithm_name(self, logical_name: str) -> Sql:
        """Return the name that `algorithm.<logical_name>` has in the database."""
        return self.object_names.get_internal_name(logical_name, self.owner)


def render_history(
    renderer: ModelRenderer, signals: list[Signal], recent: Sql | None = None
) -> Sql:
    """Return cfsql_history: a row for each request and each item that its user rated or rejected.

    `recent` has request, item_id, position and weight, if a request can have recent items.
    """
    timeline, step_columns = find_timeline(signals), Sql("")
    sections = ["ratings", "rejected"] if renderer.statistics.max_rejected_count else ["ratings"]
    if timeline:
        sections.append("steps" if recent else "timeline")
        step_columns = _render_step_columns(renderer, signals)
    elif recent:
        sections.append("recent")
    renderer = renderer.with_parameters(recent=recent, timeline=timeline)
    entries = build_union(
        *(renderer.render(f"serving/scores/history_entries.sql#{name}") for name in sections)
    )
    if not timeline and not recent:  # no item has two entries to merge
        return entries
    return renderer.render(
        "serving/scores/history.sql#merged", entries=entries, step_columns=step_columns
    )


def _render_step_columns(renderer: ModelRenderer, signals: list[Signal]) -> Sql:
    columns = join_sql(
        renderer.render(
            "serving/scores/history.sql#channel",
            name=Sql(name),
            last_step=channel.last_step,
            **channel._asdict(),
        )
        for signal in signals
        for name, channel in signal.channels.items()
    )
    return renderer.render("serving/scores/history.sql#step_columns", channel_columns=columns)


def render_recent_list(renderer: ModelRenderer, requests: str) -> Sql:
    """Return the `recent` of `render_history`, from the list column of the table `requests`."""
    return renderer.render("serving/scores/history_entries.sql#recent_list", requests=Sql(requests))


def find_timeline(signals: list[Signal]) -> Sql | None:
    return next((signal.timeline for signal in signals if signal.timeline), None)


def render_reasons(
    renderer: ModelRenderer,
    signal: Signal,
    features: list[Feature] | None = None,
    key_type: str = "item",
) -> Sql:
    """Return the `reasons` query of a signal whose keys are history items, or else neighbors."""
    products = join_sql(map(format_product, features or signal.features))
    return renderer.render(
        f"serving/scores/reasons.sql#{key_type}_keys",
        users=signal.users,
        items=signal.items,
        products=products,
    )


def format_product(feature: Feature) -> str:
    return f"CAST(users.{feature.user_column} AS DOUBLE) * items.{feature.item_column}"


def format_channel_names(channels: Iterable[str]) -> Sql:
    """Return these columns of cfsql_history as a select list."""
    return join_sql(f"history.{name}" for name in channels)


def format_doubles(values: list[float]) -> Sql:
    """Return a list constant as one cast, which DuckDB binds faster than a cast of each element."""
    return Sql(f"CAST('{[float(value) for value in values]}' AS DOUBLE[])")


def build_tiered_union(queries: Iterable[Sql | None]) -> Sql | None:
    """Return the union of `queries`, with each one's position, from 1, in a column `tier`."""
    tiers = [
        f"SELECT *, {tier} AS tier FROM (\n{query}\n)"
        for tier, query in enumerate(queries, start=1)
        if query
    ]
    return build_union(*tiers) or None


def select_cells(table: str, subject: str) -> Sql:
    """Return `table` with the index of entity type `subject` as subject, the other as feature."""
    feature = "item" if subject == "user" else "user"
    return add_column_aliases(table, subject=f"{subject}_idx", feature=f"{feature}_idx")
