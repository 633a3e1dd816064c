"""`update`: folds a validated batch of events, or only new attributes, into a model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cfsql.algorithms.statistics import DatasetStatistics
from cfsql.client.access import open_for_replacement
from cfsql.client.model import Model
from cfsql.db.connection import Connection, RuntimeOptions
from cfsql.db.progress import log
from cfsql.db.templates import ENTITY_TYPES, TableName, add_column_aliases, select_entities
from cfsql.db.workspace import Workspace
from cfsql.errors import CfsqlError, format_option
from cfsql.manifest import FORMAT_VERSION, Manifest
from cfsql.options import reject_unknown_options
from cfsql.sources import ReadOptions, StagedSource
from cfsql.sources.columns.mapping import ROLES
from cfsql.sources.deduplication import History
from cfsql.sources.erasure import ErasureRecord
from cfsql.sources.feedback import compute_rating_bounds
from cfsql.sources.options import CatalogOptions, DetectedFormat
from cfsql.sources.ratings import read_ratings
from cfsql.sources.staging import ParsedSource
from cfsql.sources.validation import (
    build_time_error,
    get_current_day,
    is_invalid_day,
    is_plausible_gap,
)
from cfsql.sources.value_formats import parse_epoch_day
from cfsql.training.config import PublishOptions
from cfsql.training.dataset import build_dataset, extend_dataset
from cfsql.training.fitting import FitResult, Provenance, finalize_model, fit_algorithm
from cfsql.training.interactions import (
    Attributes,
    InteractionMetadata,
    Sources,
    StoredAttributes,
    load_item_time_column,
    report_event_types,
    stage_attribute_sources,
)
from cfsql.training.publish import enforce_erasures, publish_model
from cfsql.training.revision import Revision, open_revision

_CANONICAL_COLUMNS = "user = user_id, item = item_id"


def update(
    model: Model | str | Path,
    source: Any = None,
    *,
    con: Connection | None = None,
    items: Any = None,
    users: Any = None,
    force: bool = False,
    **options: Any,
) -> int:
    """Add new events, users and items to a model, atomically.

    Erased users stay out, and the model inherits the erasures of a store in `source`.

    Args:
        model: A `Model`, a model file or, with `con`, a schema's name.
        source: The new ratings or events, in any form that `train` accepts. Without it, only
            `items` and `users` are merged, and all that was fitted to the ratings is reused.
        con: The connection that has the schema, and any source tables.
        items: A source of item attributes, to merge into the model's.
        users: A source of user attributes, to merge into the model's.
        force: Count every row as new. By default, events that the model already has count once.
        **options: The flags of `cfsql update`, with underscores.

    Returns:
        The number of rows added from `source`.

    Raises:
        GuardError: `guard=True` rejected the updated model. The previous one is unchanged.
        CfsqlError: An option or a source is invalid, `source` contradicts the model's feedback,
            scale or period, or another run changed the model meanwhile.
    """
    read_options, publish_options = ReadOptions.pop_from(options), PublishOptions.pop_from(options)
    item_time_col = CatalogOptions.pop_from(options).item_time_col
    reject_unknown_options(options, ReadOptions, CatalogOptions, PublishOptions, RuntimeOptions)
    changes_catalog = any(each is not None for each in (items, users, item_time_col))
    if source is None and not changes_catalog:
        raise CfsqlError(
            "There is nothing to update the model with.\n"
            f"Specify a source of new events, {format_option('items')} or {format_option('users')}."
        )
    if con is None and isinstance(model, Model):
        con = model.caller_connection
    sources = Sources(source, items, users, con)
    with open_for_replacement(model, con) as location, open_revision(location, options) as revision:
        workspace, old = revision.workspace, revision.manifest
        if source is None:
            _update_catalog(revision, sources, read_options, item_time_col, publish_options)
            return 0
        parsed = read_batch(workspace, old, source, read_options, con)
        has_new_erasures = not old.erasures.includes(parsed.erasures)
        if has_new_erasures or _may_hold_erased_rows(old):
            revision = revision.apply_erasures(parsed.erasures)
        feedback, erasures = old.statistics.feedback, revision.manifest.erasures
        history = History(
            feedback, old.id_types, old.batch_fingerprints, erasures, old.totals_through
        )
        staged = parsed.stage_after(history, revision.select_events(), force=force)
        staged = validate_batch(workspace, old, staged)
        if not staged.row_count:
            log.warning("%s has no new rows.", staged.label)
            if not changes_catalog:
                with enforce_erasures(workspace, location, old, erasures):
                    if has_new_erasures or revision.erasure_filter:
                        revision.republish()
                return 0
        result = _merge_batch(revision, sources, staged, read_options, item_time_col)
        interactions = result.interactions
        detected = _load_format(old).merge_later(staged.detected_format)
        provenance = _extend_provenance(
            old,
            sources,
            interactions.build_read_config(detected),
            staged.erasures,
            staged.batch_fingerprints,
        )
        manifest = finalize_model(result, old.shortlist_option, provenance)
        publish_model(workspace, revision.location, manifest, interactions, publish_options, old)
        _report_update(staged, old.statistics, manifest.statistics)
    return staged.row_count


def _may_hold_erased_rows(manifest: Manifest) -> bool:
    """Return True for an earlier format, which may hold rows that its erasure record excludes."""
    return manifest.format_version < FORMAT_VERSION and manifest.erasures.has_erasures


def _update_catalog(
    revision: Revision,
    sources: Sources,
    read_options: ReadOptions,
    item_time_col: str | None,
    publish_options: PublishOptions,
) -> None:
    """Publish the previous model with the attributes of `sources`, and no new events."""
    workspace, old = revision.workspace, revision.manifest
    if _may_hold_erased_rows(old):
        revision = revision.apply_erasures(old.erasures)
    events, erasures = revision.create_events_view(), revision.manifest.erasures
    attributes = _merge_attribute_sources(
        revision, sources, old.id_types, erasures, read_options, [events], item_time_col
    )
    interactions = revision.stage_interactions(events, old.id_types, attributes)
    result = _refit_catalog(revision, interactions)
    read_config = interactions.build_read_config(_load_format(old))
    provenance = _extend_provenance(old, sources, read_config, erasures)
    manifest = finalize_model(result, old.shortlist_option, provenance)
    publish_model(workspace, revision.location, manifest, interactions, publish_options, old)
    _report_catalog_update(old.statistics, manifest)


def _refit_catalog(revision: Revision, interactions: InteractionMetadata) -> FitResult:
    """Fit only what depends on the attributes or, if the model has erased rows, everything."""
    workspace, names, algorithm = revision.workspace, revision.object_names, revision.algorithm
    if revision.erasure_filter:
        context, _ = build_dataset(workspace, names, interactions, algorithm.half_life)
        return fit_algorithm(context, interactions, algorithm)
    previous = revision.migrate_previous_tables()
    context = extend_dataset(workspace, names, interactions, previous)
    if previous.has_events:
        context.reuse_table(previous.object_names, "events")
    with context.open_scope(algorithm) as scope:
        fitted = algorithm.update_catalog(scope, previous.object_names)
    return FitResult(context, interactions, algorithm, fitted, previous.has_events)


def _report_catalog_update(before: DatasetStatistics, manifest: Manifest) -> None:
    after, algorithm = manifest.statistics, manifest.restore_algorithm()
    log.info(
        f"Merged the attributes: {after.public_user_count - before.public_user_count:+,} users,"
        f" {after.item_count - before.item_count:+,} items."
    )
    if after.item_count > before.item_count and not algorithm.scores_unrated_items():
        log.warning(
            "The model's score does not read item attributes, so the new items come last in"
            f" users' lists until they have events. To score them, train auto, als, hybrid or"
            f" content with {format_option('items')}."
        )


def _merge_batch(
    revision: Revision,
    sources: Sources,
    staged: StagedSource,
    options: ReadOptions,
    item_time_col: str | None,
) -> FitResult:
    """Fit the next model, with the events of `staged` and the attributes of `sources` added."""
    old, id_types = revision.manifest, staged.id_types
    for entity_type in ENTITY_TYPES:
        old_type, new_type = old.id_types[entity_type], id_types[entity_type]
        if new_type != old_type:
            log.warning(
                f"Some new {entity_type} ids do not fit {old_type}, so all are {new_type} now."
            )
    event_tables = [staged.existing_events, staged.events]
    attributes = _merge_attribute_sources(
        revision, sources, id_types, staged.erasures, options, event_tables, item_time_col
    )
    result = fold_in_events(revision, staged.existing_events, staged.events, id_types, attributes)
    interactions = result.interactions
    if interactions.event_types.keys() != old.event_types.keys():
        report_event_types(interactions.event_types, interactions.event_options, staged.label)
    return result


def fold_in_events(
    revision: Revision,
    existing_events: TableName,
    batch_events: TableName,
    id_types: dict[str, str],
    attributes: Attributes,
) -> FitResult:
    """Fit the next model to the previous one's `existing_events` and the new `batch_events`."""
    workspace = revision.workspace
    new_events = workspace.create_table_as("new_events", f"FROM {batch_events}")
    ((max_position,),) = workspace.con.table(existing_events).aggregate("max(position)").fetchall()
    tables = {"existing_events": existing_events, "new_events": new_events}
    events = workspace.create_view(
        "events", "training/update/merge.sql#events", tables=tables, offset=max_position + 1
    )
    return _refit(revision, revision.stage_interactions(events, id_types, attributes), new_events)


def _merge_attribute_sources(
    revision: Revision,
    sources: Sources,
    id_types: dict[str, str],
    erasures: ErasureRecord,
    options: ReadOptions,
    event_tables: Sequence[str],
    item_time_col: str | None,
) -> Attributes:
    """Return the previous model's attributes merged with those of `sources`."""
    workspace, old = revision.workspace, revision.manifest
    rows = revision.select_attributes(id_types)
    stored = StoredAttributes(rows, _load_format(old), load_item_time_column(old))
    return stage_attribute_sources(
        workspace, sources, id_types, erasures, options, event_tables, item_time_col, stored
    )


def _refit(
    revision: Revision, interactions: InteractionMetadata, new_events: TableName
) -> FitResult:
    """Fit from the previous model's indexes and tables or, if it has erased rows, from scratch."""
    workspace, algorithm, previous, indexes = revision.workspace, revision.algorithm, None, None
    if not revision.erasure_filter:
        previous = revision.previous_names
        indexes = {
            each: revision.select_index(each, interactions.id_types) for each in ENTITY_TYPES
        }
    context, _ = build_dataset(
        workspace, revision.object_names, interactions, algorithm.half_life, indexes
    )
    for entity_type in ENTITY_TYPES:
        batch = add_column_aliases(new_events, id=f"{entity_type}_id")
        tables = {"entities": select_entities(entity_type), "batch": batch}
        workspace.create_view(
            f"{entity_type}_changes", "training/update/merge.sql#changes", tables=tables
        )
    return fit_algorithm(context, interactions, algorithm, previous)


def _extend_provenance(
    old: Manifest,
    sources: Sources,
    read_config: dict[str, Any],
    erasures: ErasureRecord,
    batch_fingerprints: Sequence[str] = (),
) -> Provenance:
    return Provenance(
        batch_fingerprints=list(dict.fromkeys([*old.batch_fingerprints, *batch_fingerprints])),
        erasures=erasures,
        read_config=old.read_config | read_config,
        input_digests=sorted({*old.input_digests, *sources.hash_paths()}),
        totals_through=old.totals_through,
        inferred_options=old.inferred_options,
    )


def _report_update(
    staged: StagedSource, before: DatasetStatistics, after: DatasetStatistics
) -> None:
    columns = f" ({staged.column_summary})" if staged.column_summary else ""
    log.info(
        f"Added {staged.row_count:,} rows of {staged.label}{columns}:"
        f" {after.rating_count - before.rating_count:+,} pairs,"
        f" {after.public_user_count - before.public_user_count:+,} users,"
        f" {after.item_count - before.item_count:+,} items."
    )


def read_batch(
    workspace: Workspace,
    manifest: Manifest,
    source: Any,
    options: ReadOptions,
    con: Connection | None,
) -> ParsedSource:
    """Parse `source`, an update or a test set, in the format of the model's source."""
    feedback = manifest.statistics.feedback
    if options.feedback not in (None, feedback):
        raise CfsqlError(
            f"The model learned from {feedback} feedback, which contradicts"
            f" {format_option('feedback', options.feedback)}. To change that, retrain."
        )
    if feedback == "binary":
        options = replace(options, feedback="binary")
    return read_ratings(workspace, source, options, con, _load_format(manifest).to_json())


def _load_format(manifest: Manifest) -> DetectedFormat:
    """Return how a model's sources were read. Earlier model formats store only part of that."""
    stored = manifest.read_config
    if "detected_format" in stored:
        return DetectedFormat.from_json(stored["detected_format"])
    columns = DetectedFormat.from_json(stored.get("column_names", {}))
    return replace(columns, missing=tuple(stored.get("missing", ())))


def validate_batch(workspace: Workspace, manifest: Manifest, staged: StagedSource) -> StagedSource:
    """Return `staged` with the model's feedback type, or raise if it contradicts the model."""
    if not staged.row_count:
        return staged
    statistics, stored, columns = manifest.statistics, manifest.read_config, staged.column_summary
    feedback, is_explicit = statistics.feedback, staged.feedback == "explicit"
    # One batch's values can resemble any feedback type, so only its column names are evidence.
    if staged.feedback_basis == "columns" and is_explicit != statistics.is_explicit:
        raise CfsqlError(
            f"The model learned from {feedback} feedback, and {staged.label} is {staged.feedback}"
            f" ({columns}).\nSpecify its {format_option('rating_col')}, or override this with"
            f" {format_option('feedback', feedback)}."
        )
    is_unambiguous = _format_column_flags(staged.options) or columns.startswith(_CANONICAL_COLUMNS)
    training_options = ReadOptions(**_load_format(manifest).options)
    flags = stored.get("flags") or _format_column_flags(training_options)  # format 2 stores flags
    if not is_unambiguous and flags and columns != stored["columns"]:
        raise CfsqlError(
            f"{staged.label} would be read as {columns}, unlike the model's source.\n"
            f"Specify its columns. Training had: {flags}"
        )
    extremes = workspace.fetch_row("training/update/extremes.sql", tables={"batch": staged.events})
    if statistics.is_explicit and not staged.options.feedback and extremes["lowest"] is not None:
        _validate_ratings(staged.label, statistics, extremes)
    _validate_times(staged.label, statistics, extremes["earliest"], extremes["latest"])
    return replace(staged, feedback=feedback)  # type: ignore[arg-type]


def _format_column_flags(options: ReadOptions) -> str:
    columns = {f"{role}_col": options.get_column(role) for role in ROLES}
    return " ".join(format_option(name, column) for name, column in columns.items() if column)


def _validate_ratings(label: str, statistics: DatasetStatistics, extremes: dict[str, Any]) -> None:
    low, high = statistics.lowest_rating, statistics.highest_rating
    min_rating, max_rating = compute_rating_bounds(low, high, statistics.rating_count)
    for rating in (extremes["highest"], extremes["lowest"]):
        if not min_rating <= rating <= max_rating:
            raise CfsqlError(
                f"{label} has the rating {rating:g}, far off the model's scale of {low:g} to"
                f" {high:g}.\nCorrect it, skip it with {format_option('missing', f'{rating:g}')},"
                f" or accept it with {format_option('feedback', 'explicit')}."
            )


def _validate_times(label: str, statistics: DatasetStatistics, earliest: Any, latest: Any) -> None:
    """Reject an implausible `earliest` or `latest` event, unless it adjoins the model's period."""
    if not (statistics.data_from and statistics.data_through and earliest):
        return
    first_day = parse_epoch_day(statistics.data_from[:10])
    last_day = max(parse_epoch_day(statistics.data_through[:10]), get_current_day())
    is_too_early = earliest["day"] < first_day and is_invalid_day(earliest["day"])
    if is_too_early and not is_plausible_gap(earliest["day"], first_day):
        raise build_time_error(label, earliest, "far from the model's")
    if latest["day"] > last_day and not is_plausible_gap(latest["day"], last_day):
        raise build_time_error(label, latest, "far from the model's")
