"""Loads a published model in order to rebuild it, and applies erasures to it and its versions."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

from cfsql.algorithms.base import Algorithm
from cfsql.db.connection import RuntimeOptions
from cfsql.db.progress import log
from cfsql.db.templates import (
    ENTITY_TYPES,
    ObjectNames,
    Sql,
    TableName,
    render_sql,
    select_entities,
)
from cfsql.db.workspace import Workspace, open_workspace
from cfsql.errors import CfsqlError
from cfsql.manifest import FORMAT_VERSION, Manifest
from cfsql.models.catalog import clone_tables
from cfsql.models.location import PREVIOUS_ALIAS, Location
from cfsql.serving.migration import migrate_tables, render_events
from cfsql.sources.erasure import ErasureFilter, ErasureRecord, ErasureRequest
from cfsql.sources.ids import cast_id_columns
from cfsql.sources.item_times import ItemTimeReader
from cfsql.training.config import EventOptions
from cfsql.training.dataset import attach_temporary_model, build_dataset
from cfsql.training.fitting import Provenance, finalize_model, fit_algorithm
from cfsql.training.interactions import (
    Attributes,
    InteractionMetadata,
    create_interactions_view,
    load_event_types,
    load_item_time_column,
)


@dataclass(frozen=True)
class Revision:
    """The previous model, described by `manifest`, whose tables `workspace` can read."""

    workspace: Workspace
    location: Location
    manifest: Manifest
    object_names: ObjectNames  # of the model that replaces it
    erasure_filter: ErasureFilter | None = None  # if an erasure removes any of its rows

    @property
    def previous_names(self) -> ObjectNames:
        return ObjectNames(PREVIOUS_ALIAS, self.manifest.build_tag)

    @property
    def algorithm(self) -> Algorithm:
        """The fitted algorithm, without its learned state if erased rows contributed to that."""
        algorithm = self.manifest.restore_algorithm()
        return replace(algorithm, learned={}) if self.erasure_filter else algorithm

    def select_events(self) -> Sql:
        """Return a query of the previous model's events that are not erased."""
        events = render_events(self.manifest, self.previous_names)
        return self.erasure_filter.select_events(events) if self.erasure_filter else events

    def select_user_ids(self) -> Sql:
        """Return a query of every `user_id` in the previous model's tables."""
        tables = {"model_events": render_events(self.manifest, self.previous_names)}
        return render_sql(
            "sources/erasure/user_ids.sql#in_model", self.previous_names, tables=tables
        )

    def select_attributes(self, id_types: dict[str, str]) -> dict[str, Sql]:
        """Return a query of the attributes of each entity type that has any, cast to `id_types`."""
        queries = {}
        for entity_type in filter(self.manifest.statistics.has_attributes, ENTITY_TYPES):
            table = self.previous_names.get_internal_name(f"{entity_type}_attributes")
            rows = Sql(f"SELECT * EXCLUDE ({entity_type}_idx) FROM {table}")
            if entity_type == "user" and self.erasure_filter:
                rows = self.erasure_filter.select_attributes(rows)
            queries[entity_type] = self._cast_ids(rows, entity_type, id_types)
        return queries

    def select_index(self, entity_type: str, id_types: dict[str, str]) -> Sql:
        """Return a query of each previous user's or item's `idx` and `id`, cast to `id_types`."""
        rows = f"FROM {self.previous_names.get_internal_name(f'{entity_type}s')}"
        return select_entities(entity_type, f"({self._cast_ids(rows, entity_type, id_types)})")

    def _cast_ids(self, rows: str, entity_type: str, id_types: dict[str, str]) -> Sql:
        return cast_id_columns(rows, self.manifest.id_types, {entity_type: id_types[entity_type]})

    def apply_erasures(self, record: ErasureRecord, request: ErasureRequest | None = None) -> Self:
        """Return a revision with `record` in its manifest, and without the rows that it excludes.

        The users of `request` lose all their events, whatever the timestamps.
        """
        workspace, stored = self.workspace, self.manifest.erasures.merge(record)
        applied = stored.merge(request.unbounded_record) if request else stored
        erasure_filter = ErasureFilter.create(workspace, applied, self.select_user_ids())
        erased_rows = [erasure_filter.select_events(self.select_events(), erased=True)]
        if self.manifest.statistics.has_attributes("user"):
            attributes = self.previous_names.get_internal_name("user_attributes")
            erased_rows.append(erasure_filter.select_attributes(attributes, erased=True))
        has_erased_rows = any(workspace.con.sql(rows).limit(1).fetchall() for rows in erased_rows)
        return replace(
            self,
            manifest=replace(self.manifest, erasures=stored),
            erasure_filter=erasure_filter if has_erased_rows else None,
        )

    def stage_interactions(
        self, events: TableName, id_types: dict[str, str], attributes: Attributes
    ) -> InteractionMetadata:
        """Weight `events` with the previous model's event options and types."""
        manifest, statistics = self.manifest, self.manifest.statistics
        options = EventOptions.from_json(manifest.event_options)
        known_types = load_event_types(manifest)
        table, event_types = create_interactions_view(
            self.workspace,
            "interactions",
            events,
            options,
            known_types,
            explicit=statistics.is_explicit,
        )
        return InteractionMetadata(
            table,
            statistics.feedback,
            id_types,
            attributes.tables,
            events,
            tuple(manifest.excluded_items),
            options,
            event_types,
            attribute_notations=attributes.notations,
            item_times=attributes.item_times.table,
            item_time_column=attributes.item_times.column,
        )

    def create_events_view(self) -> TableName:
        """Create a view of `select_events`."""
        self.workspace.con.execute(f"CREATE OR REPLACE VIEW events AS {self.select_events()}")
        return TableName("events")

    def stage_previous_data(self) -> InteractionMetadata:
        """Stage the previous model's events and attributes that are not erased."""
        workspace, id_types = self.workspace, self.manifest.id_types
        attribute_tables = {
            entity_type: workspace.create_table_as(f"{entity_type}_attribute_rows", rows)
            for entity_type, rows in self.select_attributes(id_types).items()
        }
        reader = ItemTimeReader(workspace, attribute_tables.get("item"))
        item_times = reader.stage_times(None, load_item_time_column(self.manifest))
        attributes = Attributes(attribute_tables, {}, item_times)
        return self.stage_interactions(self.create_events_view(), id_types, attributes)

    def migrate_previous_tables(self) -> Manifest:
        """Return the manifest of the previous model in `workspace`, or of a migrated copy of it."""
        if self.manifest.format_version == FORMAT_VERSION:
            return replace(self.manifest, name=PREVIOUS_ALIAS)
        names = attach_temporary_model(self.workspace, "cfsql_migrated")
        clone_tables(self.workspace.con, self.previous_names, names)
        copy = replace(self.manifest, name=names.model_name, build_tag=names.build_tag)
        return migrate_tables(self.workspace.con, copy)

    def build_erased_model(self) -> Manifest:
        """Build the previous model as `apply_erasures` left it, under the same version number.

        A model that loses rows is refitted with its options, because those rows also affected other
        users' factors and neighbors. Any other is copied, so its results do not change.
        """
        old, names, algorithm = self.manifest, self.object_names, self.algorithm
        if not self.erasure_filter:
            clone_tables(self.workspace.con, self.previous_names, names)
            return replace(old, name=names.model_name, build_tag=names.build_tag)
        interactions = self.stage_previous_data()
        context, _ = build_dataset(self.workspace, names, interactions, algorithm.half_life)
        provenance = Provenance(
            batch_fingerprints=old.batch_fingerprints,
            erasures=old.erasures,
            read_config=old.read_config,
            input_digests=sorted(set(old.input_digests)),
            totals_through=old.totals_through,
            inferred_options=old.inferred_options,
            version=old.version,
            retained_version_count=old.keep,
        )
        result = fit_algorithm(context, interactions, algorithm)
        return finalize_model(result, old.shortlist_option, provenance)

    def republish(self) -> None:
        """Replace the previous model with the result of `build_erased_model`."""
        self.location.publish(self.workspace, self.build_erased_model(), self.manifest.build_tag)


@contextmanager
def load_model(
    location: Location, options: RuntimeOptions, *, for_update: bool = False
) -> Iterator[Revision]:
    """Yield the model at `location`, readable in a new workspace."""
    with open_workspace(options) as workspace:
        location, manifest = location.load(workspace, for_update=for_update)
        yield Revision(workspace, location, manifest, ObjectNames(location.name))


@contextmanager
def open_revision(location: Location, options: dict[str, Any]) -> Iterator[Revision]:
    """Load a model, with an empty database for its replacement. The seed defaults to its seed."""
    with load_model(location, RuntimeOptions.pop_from(dict(options)), for_update=True) as revision:
        if options.get("seed") is None:
            workspace = replace(revision.workspace, seed=revision.manifest.seed)
            revision = replace(revision, workspace=workspace)
        with revision.location.stage_model(revision.workspace):
            yield revision


def erase_from_versions(
    versions: Iterable[Location],
    record: ErasureRecord,
    options: dict[str, Any],
    request: ErasureRequest | None = None,
) -> set[str]:
    """Add `record` to each of `versions`, and return the IDs of `request` that any of them had.

    A version that cannot be refitted without the erased rows is deleted.
    """
    present_ids: set[str] = set()
    for version in versions:
        has_erased_rows = False
        try:
            with open_revision(version, options) as revision:
                if request:
                    present_ids |= request.find_present(
                        revision.workspace, revision.select_user_ids()
                    )
                erased = revision.apply_erasures(record, request)
                has_erased_rows = erased.erasure_filter is not None
                erased.republish()
        except CfsqlError as error:
            if not has_erased_rows:
                raise
            version.delete()
            reason = str(error).splitlines()[0]
            log.warning("Deleted the kept version %d: %s", revision.manifest.version, reason)
    return present_ids


def synchronize_versions(
    location: Location, record: ErasureRecord, options: dict[str, Any]
) -> None:
    """Apply `record`, the current model's, to the retained versions that lack any of it."""
    if not record.has_erasures:
        return
    versions = location.list_versions()
    if outdated := [each for each in versions if not each.read_erasures().includes(record)]:
        with location.scrub_on_exit():
            erase_from_versions(outdated, record, options)
