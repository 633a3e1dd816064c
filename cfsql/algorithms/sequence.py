"""sequence: predicts the next item from ordered pairs of events (see sql/algorithms/sequence)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self, override

lazy import numpy as np

from cfsql.algorithms.base import Algorithm, TrainingContext
from cfsql.algorithms.popular import render_shared_like_similarity
from cfsql.algorithms.signals import Channel, Feature, ModelRenderer, Signal, render_reasons
from cfsql.algorithms.statistics import DatasetStatistics
from cfsql.db.templates import ENTITY_TYPES, ObjectNames, Sql, TableName
from cfsql.db.workspace import Workspace
from cfsql.errors import CfsqlError, format_option
from cfsql.holdout import Splitter
from cfsql.holdout.search import SearchSpace, build_relative_space
from cfsql.options import Option

_MAX_EVENT_PAIRS = 25_000_000  # bounds the time of the self-join
_CHANNELS = {"forward": Channel(0, 0.65), "backward": Channel(0, 0.4)}


@dataclass(frozen=True)
class Sequence(Algorithm):
    """Scores the items that most often follow, or precede, the user's latest ones."""

    title: ClassVar[str] = "For sequence"
    name: ClassVar[str] = "sequence"
    trains_in_sql: ClassVar[bool] = True

    window: Annotated[int, Option("How many earlier events each event is paired with.", 1, 100)] = (
        10
    )

    @override
    def fit(self, context: TrainingContext) -> Self:
        if not has_event_order(context):
            raise CfsqlError(
                "The algorithm sequence learns from the order of events, and the data has none.\n"
                f"Name a timestamp column with {format_option('time_col')}, or a position column"
                f" with {format_option('order_col')}."
            )
        events = create_ordered_events(context, has_order=True)
        persist_timeline(context, events)
        links = create_successor_links(context, events, self.window)
        context.persist_links("successors", Sql(f"FROM {links}"))
        return self

    @override
    def update_catalog(self, context: TrainingContext, previous: ObjectNames) -> Self:
        context.reuse_table(previous, "timeline")
        tables = {
            "old_links": previous.get_internal_name("successors", self.name),
            "old_items": previous.get_internal_name("items"),
        }
        links = context.renderer.render("algorithms/sequence/shifted_links.sql", tables=tables)
        context.persist_links("successors", links)
        return self

    @override
    def build_signals(self, renderer: ModelRenderer) -> list[Signal]:
        signal = Signal(
            features=[Feature("sequence")],
            users=renderer.render("algorithms/sequence/latest_items.sql"),
            items=Sql(f"FROM {renderer.get_algorithm_name('successors')}"),
            timeline=renderer.get_algorithm_name("timeline"),
            channels=_CHANNELS,
        )
        return [signal]

    @override
    def build_queries(self, renderer: ModelRenderer) -> dict[str, Sql]:
        (signal,) = self.build_signals(renderer)
        similar = {
            f"similar_{each}s": render_shared_like_similarity(renderer, each)
            for each in ENTITY_TYPES
        }
        return similar | {"reasons": render_reasons(renderer, signal)}

    @override
    def get_search_space(self, statistics: DatasetStatistics, *, for_ratings: bool) -> SearchSpace:
        return {} if for_ratings else build_relative_space(self, window=(0.1, 4))


def has_event_order(context: TrainingContext) -> bool:
    columns = {"time_column": "last_at", "step_column": "step"}
    return bool(Splitter(context.workspace, "included_interactions", **columns).order)


def create_ordered_events(context: TrainingContext, *, has_order: bool) -> TableName:
    """Create the table of each user's positive events, which is empty unless `has_order`."""
    query = context.renderer.render("algorithms/sequence/events.sql", has_order=has_order)
    return context.workspace.create_table_as("ordered_events", query)


def persist_timeline(context: TrainingContext, events: TableName) -> TableName:
    path = "algorithms/sequence/timeline.sql"
    return context.persist_table("timeline", path, tables={"ordered_events": events})


def create_successor_links(context: TrainingContext, events: TableName, window: int) -> TableName:
    workspace = context.workspace
    transitions = workspace.create_table(
        "transitions",
        "algorithms/sequence/transitions.sql",
        tables={"ordered_events": events},
        window=window,
        max_events=compute_max_user_rows(workspace, events, lambda n: n * window, _MAX_EVENT_PAIRS),
    )
    tables = {"transitions": transitions}
    query = context.renderer.render("algorithms/sequence/links.sql", tables=tables)
    links = workspace.create_table_as("successor_links", query)
    workspace.drop_tables(transitions)
    return links


def compute_max_user_rows(
    workspace: Workspace, table: str, estimate_cost: Callable[[Any], Any], budget: float
) -> int:
    """Return a limit on each user's rows of `table` at which Σ estimate_cost(rows) <= `budget`."""
    users = workspace.con.table(table).aggregate("count(*) AS row_count", "user_idx")
    row_counts = users.fetchnumpy()["row_count"]
    limit = int(row_counts.max(initial=2))
    while limit > 2 and estimate_cost(np.minimum(row_counts, limit)).sum() > budget:
        limit = int(limit * 0.9)
    return limit
