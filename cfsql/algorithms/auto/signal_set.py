"""The signals of auto: their features, their tables and their queries."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple, Self

lazy import numpy as np

from cfsql.algorithms.als import Als
from cfsql.algorithms.base import TrainingContext
from cfsql.algorithms.content import Content, persist_item_profiles
from cfsql.algorithms.popular import create_freshness, list_half_lives
from cfsql.algorithms.sequence import (
    Sequence,
    compute_max_user_rows,
    create_ordered_events,
    create_successor_links,
    has_event_order,
    persist_timeline,
)
from cfsql.algorithms.sequence_vectors import build_vector_signal
from cfsql.algorithms.signals import Channel, Feature, ModelRenderer, Signal, format_channel_names
from cfsql.algorithms.statistics import DatasetStatistics
from cfsql.db.templates import Sql, TableName, build_union, render_sql
lazy from cfsql.algorithms.blend import measure_scales
lazy from cfsql.algorithms.products import FeatureProducts
lazy from cfsql.algorithms.sequence_vectors.fitting import WarmStart, fit_sequence_vectors


class FeatureSpec(NamedTuple):
    """A feature of auto. Its name, the key of FEATURES, is stored in models."""

    signal: str
    default_weights: tuple[float, float, float]  # one for each context
    channel: Channel | None = None  # if it reads the user's latest steps
    link_column: str | None = None  # if it reads the table `item_links`
    counterpart: str | None = None  # if it scores only unrated items: its equivalent for rated ones


FEATURES = {
    "als": FeatureSpec("als", (1.5, 1.0, 1.0)),
    "als_latest": FeatureSpec("als", (0.1, 0.5, 0.5), Channel(0, 0.3)),
    "als_lately": FeatureSpec("als", (0.2, 0.5, 0.3), Channel(0, 0.85)),
    "sequence_vectors": FeatureSpec("sequence_vectors", (0.5, 1.5, 1.5)),
    "neighbors": FeatureSpec("neighbors", (1.0, 0.5, 0.7), None, "neighbor_weight"),
    "after_last": FeatureSpec("sequence", (0.2, 0.7, 0.7), Channel(0, 0), "successor_weight"),
    "after_previous": FeatureSpec("sequence", (0.1, 0.3, 0.3), Channel(1, 0), "successor_weight"),
    "after_earlier": FeatureSpec("sequence", (0.2, 0.3, 0.3), Channel(2, 0.75), "successor_weight"),
    "before_latest": FeatureSpec(
        "sequence", (0.1, 0.2, 0.2), Channel(0, 0.5), "predecessor_weight"
    ),
    "content": FeatureSpec("content", (0.5, 0.5, 0.5)),
    "unrated_content": FeatureSpec("content", (0.7, 0.7, 0.7), counterpart="content"),
    "unrated_als": FeatureSpec("content", (1.5, 1.5, 1.5), counterpart="als"),
}
_FORMAT_2_FEATURES = ("als_latest", "als_lately")  # served and updated, but not in new models
_ORDERED_SIGNALS = ("sequence", "sequence_vectors")
# The co-occurrences that `neighbors` may count. A small catalog needs few to cover its pairs.
_PAIRS_PER_RATING, _PAIRS_PER_ITEM, _MIN_PAIRS, _MAX_PAIRS = 25, 1500, 3_000_000, 40_000_000


@dataclass(frozen=True)
class SignalSet:
    """Some of the FEATURES, in their order, and the settings of the priors and of repeats."""

    features: list[str]
    has_order: bool
    has_repeats: bool
    half_lives: list[float]
    neighbor_exponent: float = 1.5  # see sql/algorithms/neighbors/links.sql

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        return cls(
            features=document["features"],
            has_order=document["has_order"],
            has_repeats=document["has_repeats"],
            half_lives=document["half_lives"],
            neighbor_exponent=document.get("neighbor_exponent", 1.0),  # absent in format 2
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "features": self.features,
            "has_order": self.has_order,
            "has_repeats": self.has_repeats,
            "half_lives": self.half_lives,
            "neighbor_exponent": self.neighbor_exponent,
        }

    @property
    def has_unrated_features(self) -> bool:
        """False without item attributes, and in format 2, where `content` scores unrated items."""
        return "unrated_als" in self.features

    @property
    def has_sequence_vectors(self) -> bool:
        return "sequence_vectors" in self.features

    @classmethod
    def find_available(cls, context: TrainingContext) -> Self:
        """Return every feature that the data supports."""
        has_order = has_event_order(context)
        has_content = context.statistics.has_item_attributes and bool(
            context.workspace.count_rows(context.load_item_profiles().table)
        )
        features = [
            name
            for name, feature in FEATURES.items()
            if name not in _FORMAT_2_FEATURES
            and (has_order or feature.signal not in _ORDERED_SIGNALS)
            and (has_content or feature.signal != "content")
        ]
        repeated = context.workspace.con.table("ratings").filter("events > 1").limit(1)
        half_lives = list_half_lives(context.statistics.period_days)
        return cls(features, has_order, bool(len(repeated)), half_lives)

    def fit(self, context: TrainingContext, start: WarmStart | None = None) -> TableName:
        """Persist the tables that follow ALS's. Return a working table of the priors' features."""
        workspace, neighbors, successors = context.workspace, None, None
        events = create_ordered_events(context, has_order=self.has_order)
        timeline = persist_timeline(context, events)
        if self._list_features("sequence"):
            successors = create_successor_links(context, events, Sequence.window)
        if self.has_sequence_vectors:
            fit_sequence_vectors(context, events, start)
        workspace.drop_tables(events)
        if self._list_features("neighbors"):
            neighbors = _create_neighbor_links(context, self.neighbor_exponent)
        if links := self.render_links(context.statistics, neighbors, successors):
            context.persist_links("item_links", links)
        workspace.drop_tables(*filter(None, (neighbors, successors)))
        return self.fit_item_features(context, timeline)

    def fit_item_features(self, context: TrainingContext, timeline: TableName) -> TableName:
        """Run the end of `fit`, whose tables have rows for the items without ratings too."""
        context.persist_table("habit_items", "algorithms/repeats/items.sql")
        if "content" in self.features:
            persist_item_profiles(context)
        trends = context.renderer.render(
            "algorithms/trend/features.sql",
            tables={"timeline": timeline},
            half_lives=self.half_lives,
            age_offset=min(self.half_lives[-1], 1.0),
            includes_unrated="content" in self.features,
        )
        features = render_sql(
            "algorithms/blend/priors.sql#item_features", tables={"trends": trends}
        )
        if self.has_unrated_features:
            freshness = create_freshness(context) or render_sql(
                "algorithms/blend/priors.sql#no_freshness"
            )
            tables = {"base_features": features, "freshness": freshness}
            features = render_sql("algorithms/blend/priors.sql#with_novelty", tables=tables)
        return context.workspace.create_table_as("item_features", features)

    def measure_scales(
        self, context: TrainingContext, renderer: ModelRenderer, features: FeatureProducts
    ) -> np.ndarray:
        """Return the base scales. There may be few unrated items, so theirs are not measured."""
        is_measured = np.array([not FEATURES[name].counterpart for name in self.features])
        scales = measure_scales(context, renderer, features, is_measured)
        by_name = dict(zip(compress(self.features, is_measured), scales, strict=True))
        return np.array([by_name[FEATURES[name].counterpart or name] for name in self.features])

    def render_links(
        self, statistics: DatasetStatistics, neighbors: Sql | None, successors: Sql | None
    ) -> Sql | None:
        """Return the query of `item_links` over both tables, or None if no feature reads it."""
        parts = (
            render_sql(
                f"algorithms/blend/item_links.sql#{signal}",
                links=table,
                item_count=statistics.item_count,
            )
            for signal, table in (("neighbors", neighbors), ("sequence", successors))
            if self._list_features(signal)
        )
        links = build_union(*parts)
        if self._list_features("sequence"):
            return render_sql("algorithms/blend/item_links.sql#merged", links=links)
        return links or None

    def build_signals(self, renderer: ModelRenderer, als: Als) -> dict[str, Signal]:
        """Return the signals that have a feature, in the order of `features`."""
        needs_timeline = self.has_order or self.has_repeats
        timeline = renderer.get_algorithm_name("timeline") if needs_timeline else None
        dense = als.build_dense_signal(renderer, "als", self._get_channels("als"))
        signals: dict[str, Signal] = {"als": replace(dense, timeline=timeline)}
        if self.has_sequence_vectors:
            signals["sequence_vectors"] = build_vector_signal(renderer)
        channels = self._get_channels("sequence")
        if features := [
            Feature(name, name if name in channels else "weight", column, FEATURES[name].signal)
            for name in self.features
            if (column := FEATURES[name].link_column)
        ]:
            names = format_channel_names(channels)
            signals["links"] = Signal(
                features=features,
                users=renderer.render("algorithms/neighbors/likes.sql", channel_names=names),
                items=Sql(f"FROM {renderer.get_algorithm_name('item_links')}"),
                channels=channels,
            )
        if self._list_features("content"):
            signals["content"] = replace(Content().build_signals(renderer)[0], prior=None)
        if self.has_unrated_features:
            unrated = Feature("unrated_content", item_column="unrated_weight", group="content")
            signals["content"] = replace(
                signals["content"],
                features=[Feature("content"), unrated],
                items=renderer.render("algorithms/content/signal.sql#links_by_class"),
            )
            predicted = renderer.get_algorithm_name("predicted_vectors")
            signals["unrated_als"] = replace(
                als.build_dense_signal(renderer, "unrated_als", {}),
                features=[Feature("unrated_als", group="als")],
                items=Sql(f"SELECT item_idx, factors FROM {predicted}"),
            )
        return signals

    def _list_features(self, signal: str) -> list[str]:
        return [name for name in self.features if FEATURES[name].signal == signal]

    def _get_channels(self, signal: str) -> dict[str, Channel]:
        names = self._list_features(signal)
        return {name: channel for name in names if (channel := FEATURES[name].channel)}


def _create_neighbor_links(context: TrainingContext, exponent: float) -> TableName:
    workspace, statistics = context.workspace, context.statistics
    budget = min(
        _PAIRS_PER_RATING * statistics.rating_count, _PAIRS_PER_ITEM * statistics.item_count
    )
    budget = max(min(budget, _MAX_PAIRS), _MIN_PAIRS)
    max_items = compute_max_user_rows(workspace, "ratings", lambda n: n * (n - 1) / 2, budget)
    path = "algorithms/neighbors/links.sql"
    return workspace.create_table("neighbor_links", path, max_items=max_items, exponent=exponent)
