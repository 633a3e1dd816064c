"""Turns interactions into the indexed tables that every model has (see `TrainingContext`)."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Any

from cfsql.algorithms.base import TrainingContext
from cfsql.algorithms.content.profiles import build_profiles
from cfsql.algorithms.popular import choose_popular_half_life, create_freshness
from cfsql.algorithms.statistics import DatasetStatistics
from cfsql.db.connection import Relation
from cfsql.db.progress import log
from cfsql.db.templates import (
    ENTITY_TYPES,
    ObjectNames,
    Sql,
    TableName,
    add_column_aliases,
    quote_identifier,
    render_sql,
    select_entities,
)
from cfsql.db.workspace import Engine, Workspace, open_workspace
from cfsql.errors import CfsqlError, format_option
from cfsql.holdout.outliers import find_period
from cfsql.manifest import Manifest
from cfsql.serving.macros import render_id_macros, render_rating_macros
from cfsql.sources import StagedSource
from cfsql.training.interactions import InteractionMetadata

# An explicit rating is a dislike in this lowest fraction of the scale, or this many standard
# deviations below the mean, since most users give only the upper part of a scale.
_DISLIKE_SCALE_FRACTION, _DISLIKE_DEVIATIONS = 0.25, 1.5


def build_dataset(
    engine: Engine,
    object_names: ObjectNames,
    interactions: InteractionMetadata,
    half_life: float | None,
    previous_indexes: Mapping[str, str] | None = None,
) -> tuple[TrainingContext, int]:
    """Store the ratings, users, items and attributes of `interactions` in a model.

    Return the context that algorithms fit in, and the number of merged repeats. In an update,
    `previous_indexes` has, by entity type, a query of the `idx` that each known `id` retains.
    """
    context, repeat_count = index_ratings(
        engine, object_names, interactions, half_life, previous_indexes
    )
    return enable_subsets(add_attributes(context, interactions), half_life), repeat_count


def index_ratings(
    engine: Engine,
    object_names: ObjectNames,
    interactions: InteractionMetadata,
    half_life: float | None,
    previous_indexes: Mapping[str, str] | None = None,
) -> tuple[TrainingContext, int]:
    """Run the part of `build_dataset` that reads the ratings, and so can run on Spark."""
    explicit, implicit = interactions.feedback == "explicit", interactions.feedback == "implicit"
    engine.define_macros(render_id_macros(object_names, interactions.id_types))
    every_pair, repeat_count = _merge_repeats(engine, object_names, interactions)
    tables = {"every_pair": every_pair}
    tables["pairs"] = engine.create_view("pairs", "training/ratings/pairs.sql", explicit=explicit)
    scale = engine.fetch_row("training/ratings/scale.sql", tables=tables, implicit=implicit)
    _validate_scale(scale, half_life)
    for entity_type in ENTITY_TYPES:
        index = _create_index(engine, object_names, interactions, every_pair, entity_type)
        if previous_indexes:
            inputs = {"old_index": previous_indexes[entity_type], "ids": index}
            engine.create_table(index, "training/ratings/id_index.sql#appended", tables=inputs)
        tables[f"{entity_type}_index"] = index

    statistics = _compute_statistics(engine, interactions, tables, scale)
    engine.define_macros(render_rating_macros(object_names, statistics))
    trend = 0.0 if half_life else interactions.popular_half_life
    if trend is None:
        context = TrainingContext(engine, object_names, statistics)
        trend = choose_popular_half_life(context, tables["pairs"])
    statistics = replace(statistics, popular_half_life=trend)

    context = TrainingContext(engine, object_names, statistics)
    parameters = {"tables": tables, "half_life": half_life, "explicit": explicit}
    context.persist_table(
        "ratings",
        "training/ratings/ratings.sql",
        single_events=scale["single_events"],
        **parameters,
    )
    context.persist_table("items", "training/ratings/items.sql", trend=trend, **parameters)
    user_tables = tables | {"attribute_rows": interactions.get_attribute_table("user")}
    context.persist_table("users", "training/ratings/users.sql", tables=user_tables)
    context.persist_table("rejected", "training/ratings/rejected.sql", **parameters)
    statistics = replace(statistics, **engine.fetch_row("training/ratings/counts.sql#users"))
    engine.drop_tables(
        "duplicate_candidates", "resolved", tables["user_index"], tables["item_index"]
    )
    return TrainingContext(engine, object_names, statistics), repeat_count


def extend_dataset(
    workspace: Workspace,
    object_names: ObjectNames,
    interactions: InteractionMetadata,
    previous: Manifest,
) -> TrainingContext:
    """Do as `build_dataset`, for the ratings of the `previous` model, which are copied.

    Only the attributes of `interactions` are read. Their new IDs get the next indexes.
    """
    old_names, attribute_tables = previous.object_names, interactions.attribute_tables
    workspace.define_macros(render_id_macros(object_names, interactions.id_types))
    workspace.define_macros(render_rating_macros(object_names, previous.statistics))
    context = TrainingContext(workspace, object_names, previous.statistics)
    for name in ("ratings", "rejected"):
        context.reuse_table(old_names, name)
    tables = {"old_users": old_names.get_internal_name("users")}
    for entity_type in ENTITY_TYPES:
        old_index = select_entities(entity_type, old_names.get_internal_name(f"{entity_type}s"))
        ids = tables[f"{entity_type}_ids"] = _select_listed_ids(
            object_names, interactions, entity_type
        )
        tables[f"{entity_type}_index"] = render_sql(
            "training/ratings/id_index.sql#appended", tables={"old_index": old_index, "ids": ids}
        )
    context.persist_table("users", "training/update/users.sql", tables=tables)
    context.persist_table(
        "items",
        "training/ratings/items.sql",
        tables=tables,
        trend=previous.statistics.popular_half_life,
        half_life=previous.restore_algorithm().half_life,
    )
    statistics = replace(
        previous.statistics,
        user_count=workspace.count_rows("users"),
        item_count=workspace.count_rows("items"),
        has_user_attributes="user" in attribute_tables,
        has_item_attributes="item" in attribute_tables,
        **workspace.fetch_row("training/ratings/counts.sql#users"),
    )
    return add_attributes(replace(context, statistics=statistics), interactions)


def exclude_items(
    engine: Engine, object_names: ObjectNames, interactions: InteractionMetadata
) -> TableName:
    """Create a view of `interactions` without their `excluded_items`."""
    return engine.create_view(
        "included_interactions",
        "training/ratings/exclude_items.sql#filter",
        object_names=object_names,
        tables={"input_rows": interactions.table},
        excluded=interactions.excluded_items,
    )


def _merge_repeats(
    engine: Engine, object_names: ObjectNames, interactions: InteractionMetadata
) -> tuple[TableName, int]:
    """Return a view with one row for each user and item, and the number of merged repeats."""
    exclude_items(engine, object_names, interactions)
    engine.create_duplicates_table(
        "duplicate_candidates", "training/ratings/repeats/find.sql#hashes"
    )
    engine.create_view("repeated_interactions", "training/ratings/repeats/find.sql#interactions")
    if interactions.feedback == "explicit":
        engine.create_table("resolved", "training/ratings/repeats/latest.sql")
    else:
        engine.create_table("resolved", "training/ratings/repeats/summed.sql")
    every_pair = engine.create_reused_view("every_pair", "training/ratings/every_pair.sql")
    return every_pair, engine.fetch_row("training/ratings/counts.sql#repeats")["repeat_count"]


def _validate_scale(scale: dict[str, Any], half_life: float | None) -> None:
    if not scale["rating_count"]:
        raise CfsqlError(
            "No ratings are left to learn from: every row is excluded, or nets to zero or less.\n"
            f"If the values are ratings, pass {format_option('feedback', 'explicit')}."
        )
    if half_life and not scale["max_time"]:
        raise CfsqlError(
            f"{format_option('half_life')} needs timestamps. Specify their column with"
            f" {format_option('time_col')}."
        )


def _create_index(
    engine: Engine,
    object_names: ObjectNames,
    interactions: InteractionMetadata,
    every_pair: TableName,
    entity_type: str,
) -> TableName:
    """Create a table that maps each user's or item's `id` to a dense `idx`."""
    attributes = _select_listed_ids(object_names, interactions, entity_type)
    rated = add_column_aliases(every_pair, id=f"{entity_type}_id")
    return engine.create_table(
        f"{entity_type}_index",
        "training/ratings/id_index.sql#new",
        tables={"rated": rated, "attribute_rows": attributes},
        explicit=interactions.feedback == "explicit",
        is_user=entity_type == "user",
    )


def _select_listed_ids(
    object_names: ObjectNames, interactions: InteractionMetadata, entity_type: str
) -> Sql:
    """Return a query of each `id` that has attributes, other than the excluded items."""
    attributes = interactions.get_attribute_table(entity_type)
    ids = add_column_aliases(attributes, id=f"{entity_type}_id")
    if entity_type == "user":
        return ids
    return render_sql(
        "training/ratings/exclude_items.sql#filter",
        object_names,
        tables={"input_rows": ids},
        excluded=interactions.excluded_items,
    )


def _compute_statistics(
    engine: Engine,
    interactions: InteractionMetadata,
    tables: dict[str, TableName],
    scale: dict[str, Any],
) -> DatasetStatistics:
    low, high = scale["lowest_rating"], scale["highest_rating"]
    mean = _round_aggregate(scale["mean_rating"])
    spread = _round_aggregate(scale["spread"]) if low < high else 0.0
    if interactions.feedback != "explicit":
        origin, unit = 0.0, _round_aggregate(scale["geometric_mean"] or 1)
    elif low == high:
        origin, unit = low - 1, 1.0
    else:
        scale_threshold = low + _DISLIKE_SCALE_FRACTION * (high - low)
        origin = min(max(scale_threshold, mean - _DISLIKE_DEVIATIONS * spread), mean)
        unit = high - origin
    data_from, data_through = scale["min_time"], scale["max_time"]
    if data_from != data_through:
        data_from, data_through = find_period(engine, tables["pairs"])
    return DatasetStatistics(
        feedback=interactions.feedback,
        user_count=engine.count_rows(tables["user_index"]),
        item_count=engine.count_rows(tables["item_index"]),
        rating_count=scale["rating_count"],
        mean_rating=mean,
        rating_spread=spread,
        lowest_rating=low,
        highest_rating=high,
        weight_origin=origin,
        weight_unit=unit,
        data_from=data_from,
        data_through=data_through,
        has_user_attributes="user" in interactions.attribute_tables,
        has_item_attributes="item" in interactions.attribute_tables,
        has_quantized_vectors=True,
    )


def _round_aggregate(value: float) -> float:
    """Drop the last digits, which vary with the order in which threads add."""
    return float(f"{value:.10e}")


def add_attributes(context: TrainingContext, interactions: InteractionMetadata) -> TrainingContext:
    """Store the attributes on the driver, and return `context` with what derives from them."""
    for entity_type in ENTITY_TYPES:
        id_column, attributes = f"{entity_type}_id", interactions.get_attribute_table(entity_type)
        tables = {
            "indexes": f"SELECT {entity_type}_idx, {id_column} AS cfsql_id FROM {entity_type}s",
            "attribute_rows": add_column_aliases(attributes, cfsql_id=id_column),
        }
        context.persist_table(
            f"{entity_type}_attributes", "training/ratings/attributes.sql", tables=tables
        )
    if not context.statistics.has_item_attributes:
        return context
    context = replace(
        context,
        statistics=replace(context.statistics, has_predicted_vectors=True),
        load_item_profiles=cache(partial(build_profiles, context, "item")),
    )
    if interactions.item_times and context.statistics.period_days:
        return _add_item_times(context, interactions.item_times)
    return context


def _add_item_times(context: TrainingContext, listed_times: TableName) -> TrainingContext:
    """Index the publication times, and raise the popularity of the new items."""
    path, tables = "training/ratings/new_items.sql#item_times", {"listed_times": listed_times}
    item_times = context.workspace.create_table("indexed_item_times", path, tables=tables)
    context = replace(context, item_times=item_times)
    path = "training/ratings/new_items.sql#add_popularity"
    context.workspace.con.execute(
        context.renderer.render(path, freshness=create_freshness(context))
    )
    return context


def needs_events(context: TrainingContext, events: str) -> bool:
    """Return True if `events` cannot be derived from the ratings, so the model must store them."""
    counts = context.engine.fetch_row(
        "training/ratings/counts.sql#events", tables={"events": events}
    )
    return bool(counts["detail_count"]) or counts["event_count"] != context.statistics.rating_count


def attach_temporary_model(workspace: Workspace, name: str = "cfsql_trial") -> ObjectNames:
    """Attach an empty in-memory database for a model, in place of any earlier one of that name."""
    alias = quote_identifier(name)
    # ATTACH OR REPLACE would retain the earlier database, since its path is the same.
    workspace.con.execute(f"DETACH DATABASE IF EXISTS {alias}; ATTACH ':memory:' AS {alias}")
    return ObjectNames(name)


def enable_subsets(context: TrainingContext, half_life: float | None) -> TrainingContext:
    """Return `context` with the `open_subset` function, through which algorithms validate."""
    return replace(context, open_subset=partial(_open_subset, context, half_life))


@contextmanager
def _open_subset(
    context: TrainingContext, half_life: float | None, rows: Relation
) -> Iterator[TrainingContext]:
    """Yield a context of `rows` alone. It lists every item, so each item ID equals its index."""
    statistics = context.statistics
    with open_workspace(context.workspace.runtime_options) as workspace:
        table = TableName("interactions")
        workspace.con.from_arrow(rows.to_arrow_table()).create(table)
        items = workspace.create_view(
            "all_items", "training/ratings/id_index.sql#identity", count=statistics.item_count
        )
        id_types = dict.fromkeys(ENTITY_TYPES, "INTEGER")
        interactions = InteractionMetadata(
            table, statistics.feedback, id_types, {"item": items}, popular_half_life=0.0
        )
        object_names = attach_temporary_model(workspace)
        subset, _ = index_ratings(workspace, object_names, interactions, half_life)
        yield subset


def report_dataset(
    context: TrainingContext,
    staged: StagedSource,
    interactions: InteractionMetadata,
    repeat_count: int,
) -> None:
    """Log what was read, and warn of each excluded item that is not in the driver's tables."""
    if interactions.excluded_items:  # a mistyped ID would leave the intended item in the model
        attributes = interactions.get_attribute_table("item")
        unmatched = context.workspace.build_relation(
            "training/ratings/exclude_items.sql#unmatched",
            object_names=context.object_names,
            tables={"interactions": interactions.table, "attribute_rows": attributes},
            excluded=interactions.excluded_items,
        )
        for (item,) in unmatched.fetchall():
            log.warning(f"{format_option('exclude_item')} %r matches no item in the source.", item)
    statistics = context.statistics
    feedback = f"{statistics.feedback} feedback"
    if statistics.is_explicit:
        low, high = statistics.lowest_rating, statistics.highest_rating
        feedback = f"explicit ratings from {low:g} to {high:g}"
    totals = rated = {"users": statistics.public_user_count, "items": statistics.item_count}
    if interactions.attribute_tables:
        rated = context.engine.fetch_row("training/ratings/counts.sql#rated")
    clauses = [
        f"Read {staged.row_count:,} rows of {staged.label} ({staged.column_summary}) as {feedback}:"
        f" {statistics.rating_count:,} pairs, {rated['users']:,} users, {rated['items']:,} items"
    ]
    if repeat_count:
        clauses.append(f"repeats merged: {repeat_count:,}")
    for name, total in totals.items():
        if total > rated[name]:
            clauses.append(f"{format_option(name)} adds {total - rated[name]:,}")
    log.info("; ".join(clauses) + ".")
