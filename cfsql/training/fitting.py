"""Fits an algorithm to a dataset, adds the tables that serving needs, and builds the manifest."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from cfsql.algorithms.base import Algorithm, TrainingContext
from cfsql.algorithms.content import ColdStart
from cfsql.algorithms.factors.transfer import disable_compression
from cfsql.client.model import Model
from cfsql.db.progress import track_progress
from cfsql.db.templates import ObjectNames, render_sql
from cfsql.db.workspace import Workspace
from cfsql.manifest import Manifest
from cfsql.serving.interface import install_interface
from cfsql.serving.queries import ServingQueries
from cfsql.serving.scorer import BatchScorer
from cfsql.sources.erasure import ErasureRecord
from cfsql.training.dataset import attach_temporary_model, build_dataset, needs_events
from cfsql.training.interactions import InteractionMetadata

_SHORTLIST_SIZES = (100, 25)
# Default shortlists must not be much larger than the ratings, nor take much longer than the fit.
_MIN_ROW_BUDGET, _ROW_BUDGET_PER_RATING = 10_000_000, 2
_TIME_BUDGET_NANOSECONDS = 1.5e7  # times the square root of the number of ratings
_MAX_CHUNK_ROWS = 2_000_000
_BYTES_PER_CHUNK_ROW = 400  # while SQL processes the chunk


@dataclass(frozen=True)
class FitResult:
    """A model whose algorithm has stored its tables through `context`."""

    context: TrainingContext
    interactions: InteractionMetadata
    requested: Algorithm  # with the caller's options
    fitted: Algorithm  # with all options filled in
    has_events: bool = False  # the model stores `interactions.events`


@dataclass(frozen=True)
class Provenance:
    """The fields of `Manifest` that come from the sources or from a previous model, not the fit."""

    batch_fingerprints: list[str] = field(default_factory=list)
    erasures: ErasureRecord = field(default_factory=ErasureRecord.create_empty)
    read_config: dict[str, Any] = field(default_factory=dict)
    input_digests: list[str] = field(default_factory=list)
    totals_through: str | None = None
    inferred_options: list[str] | None = None  # None: those that this fit filled in
    version: int = 0  # 0: assign the next number on publishing
    retained_version_count: int | None = None


def fit_algorithm(
    context: TrainingContext,
    interactions: InteractionMetadata,
    algorithm: Algorithm,
    previous: ObjectNames | None = None,
) -> FitResult:
    """Store the events if needed, and fit `algorithm`, starting from any `previous` model."""
    events = interactions.events
    if has_events := events is not None and needs_events(context, events):
        stored_name = context.object_names.get_internal_name("events")
        context.workspace.con.execute(f"CREATE TABLE {stored_name} AS FROM {events}")
    with context.open_scope(algorithm) as scope:
        fitted = algorithm.update(scope, previous) if previous else algorithm.fit(scope)
    return FitResult(context, interactions, algorithm, fitted, has_events)


def finalize_model(
    result: FitResult, shortlist_option: int | None, provenance: Provenance | None = None
) -> Manifest:
    """Store the cold start, the item rows and the shortlists, and return the model's manifest."""
    context = result.context
    cold_start = ColdStart.create_for(result.fitted, context.statistics)
    with context.open_scope(cold_start) as scope:
        cold_start = cold_start.fit(scope)
    manifest = build_manifest(result, shortlist_option, provenance, cold_start.entity_types)
    # With shortlist_size=0 the queries score every list, instead of reading the table being filled.
    uncached = replace(manifest, shortlist_size=0)
    with disable_compression(context.workspace.con):
        ServingQueries(context.workspace.con, uncached).scores.create_item_rows()
    _persist_shortlists(context, uncached, manifest.shortlist_size)
    return manifest


def build_manifest(
    result: FitResult,
    shortlist_option: int | None = 0,
    provenance: Provenance | None = None,
    cold_start: Sequence[str] = (),
) -> Manifest:
    """Describe `result`. `cold_start` has the entity types that fall back on their attributes."""
    context = result.context
    interactions = result.interactions
    provenance = provenance or Provenance()
    options, requested = result.fitted.get_settings(), result.requested.get_settings()
    chosen = provenance.inferred_options
    return Manifest(
        name=context.object_names.model_name,
        build_tag=context.object_names.build_tag,
        algorithm=result.fitted.name,
        options=options,
        inferred_options=[name for name in options if name not in requested]
        if chosen is None
        else chosen,
        learned=result.fitted.learned,
        seed=context.workspace.seed,
        statistics=context.statistics,
        id_types=interactions.id_types,
        excluded_items=list(interactions.excluded_items),
        has_events=result.has_events,
        event_options=interactions.event_options.to_json(),
        event_types={name: each.to_json() for name, each in interactions.event_types.items()},
        event_weights={name: each.weight for name, each in interactions.event_types.items()},
        cold_start=list(cold_start),
        shortlist_size=_choose_shortlist_size(result)
        if shortlist_option is None
        else shortlist_option,
        shortlist_option=shortlist_option,
        trained_at=datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S"),
        batch_fingerprints=provenance.batch_fingerprints,
        erasures=provenance.erasures,
        read_config=provenance.read_config,
        input_digests=provenance.input_digests,
        totals_through=provenance.totals_through,
        version=provenance.version,
        keep=provenance.retained_version_count,
    )


def train_temporary_model(
    workspace: Workspace, interactions: InteractionMetadata, algorithm: Algorithm
) -> Model:
    """Return a model without shortlists or events, in `workspace`. The next call replaces it."""
    interactions = replace(interactions, events=None)
    object_names = attach_temporary_model(workspace)
    context, _ = build_dataset(workspace, object_names, interactions, algorithm.half_life)
    manifest = finalize_model(fit_algorithm(context, interactions, algorithm), shortlist_option=0)
    install_interface(workspace.con, manifest)
    return Model(workspace.con, object_names.model_name)


def _choose_shortlist_size(result: FitResult) -> int:
    """Return the largest of `_SHORTLIST_SIZES` within the time and row budgets, or 0."""
    statistics = result.context.statistics
    nanoseconds = (
        statistics.user_count * statistics.item_count * result.fitted.estimate_score_cost()
    )
    if nanoseconds > _TIME_BUDGET_NANOSECONDS * statistics.rating_count**0.5:
        return 0
    max_rows = max(_MIN_ROW_BUDGET, _ROW_BUDGET_PER_RATING * statistics.rating_count)
    return next((size for size in _SHORTLIST_SIZES if size * statistics.user_count <= max_rows), 0)


def _persist_shortlists(context: TrainingContext, manifest: Manifest, size: int) -> None:
    """Store each user's `size` best unseen items: a cache, which changes no list."""
    workspace, statistics = context.workspace, context.statistics
    con, table = workspace.con, context.object_names.get_internal_name("shortlists")
    con.execute(f"CREATE TABLE {table} AS {render_sql('training/shortlists.sql#empty')}")
    if not size:
        return
    scorer, depth = BatchScorer(con, manifest), min(size, statistics.item_count)
    if not scorer.score.weights and scorer.score.signals[0].prior:  # it needs the extra digits
        con.execute(f"ALTER TABLE {table} ALTER score TYPE DOUBLE")
    queries = ServingQueries(con, manifest)
    con.execute(queries.sql.render("serving/macros/quantize.sql"))
    chunk_rows = min(_MAX_CHUNK_ROWS, workspace.memory_bytes // _BYTES_PER_CHUNK_ROW)
    chunk_size = max(chunk_rows // (depth + statistics.rating_count // statistics.user_count), 1)
    for first in track_progress(range(-1, statistics.user_count, chunk_size), "Shortlisting"):
        bounds = {"first": first, "last": min(first + chunk_size, statistics.user_count) - 1}
        requests = workspace.build_relation("training/shortlists.sql#requests", **bounds)
        con.register("batch_lists", scorer.select_top_items(requests, depth, hide_seen=True))
        unscored_users = context.renderer.render("training/shortlists.sql#unscored_users", **bounds)
        tables = {"scored_lists": queries.render_lists(unscored_users, depth)}
        rows = context.renderer.render("training/shortlists.sql#rows", tables=tables, first=first)
        workspace.persist_rows(table, rows)
    con.unregister("batch_lists")
