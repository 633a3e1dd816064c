"""The first step of training: sources become interactions, weighted by event type."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from cfsql.db.connection import Connection
from cfsql.db.files import hash_path, list_matching_files
from cfsql.db.progress import log
from cfsql.db.remote import is_remote
from cfsql.db.templates import TableName, add_column_aliases, render_sql
from cfsql.db.workspace import Engine, Workspace
from cfsql.errors import CfsqlError, format_option
from cfsql.manifest import Manifest
from cfsql.sources import ReadOptions, StagedSource, stage_attributes, stage_ratings
from cfsql.sources.erasure import ErasureFilter, ErasureRecord
from cfsql.sources.event_names import DEFAULT_WEIGHT, EventMeaning, classify_event_type
from cfsql.sources.item_times import ItemTimeColumn, ItemTimeReader, ItemTimes
from cfsql.sources.options import NO_COLUMN, AttributeNotations, DetectedFormat
from cfsql.sources.table import format_excerpt
from cfsql.training.config import EventOptions, TrainingConfig

_MAX_REPORTED_TYPES = 20

type AttributeTables = dict[str, TableName]  # by entity type, for those that have attributes
type EventTypes = dict[str, EventType]  # by name, in lower case


@dataclass(frozen=True)
class Sources:
    """The caller's inputs. `con` resolves those that are table names or queries."""

    ratings: Any
    items: Any = None
    users: Any = None
    con: Connection | None = None

    def hash_paths(self) -> list[str]:
        """Return a digest of each local file's path, and of each URL up to its first glob."""
        paths: list[str | Path] = []
        for sources in (self.ratings, self.items, self.users):
            for source in sources if isinstance(sources, list) else [sources]:
                if not isinstance(source, str | Path):
                    continue
                if is_remote(source):
                    paths.append(re.split(r"/[^/]*[*[]|/$", str(source))[0])
                else:
                    paths += list_matching_files(source)
        return [hash_path(path) for path in paths]

    def validate_item_time_col(self, column: str | None) -> None:
        """Raise CfsqlError if a new model has no `items` for the option's `column`."""
        if self.items is None and column is not None and column.lower() != NO_COLUMN:
            raise CfsqlError(
                f"{format_option('item_time_col', column)} is a column of the items' attributes.\n"
                f"Specify their source with {format_option('items')}, or omit the option."
            )


class Attributes(NamedTuple):
    """The staged attributes of a model's users and items."""

    tables: AttributeTables
    notations: AttributeNotations  # of this run's sources
    item_times: ItemTimes


class StoredAttributes(NamedTuple):
    """The attributes of the model that an update extends, and how they were read."""

    rows: Mapping[str, str]  # a query for each entity type that has attributes
    detected_format: DetectedFormat
    item_time_column: ItemTimeColumn | None


@dataclass(frozen=True)
class EventType:
    """How one type, such as a view or a purchase, counts. Updates never change it."""

    weight: float
    is_seen: bool  # the event makes its item seen
    action: str | None  # see classify_event_type
    is_removal: bool  # the event undoes an earlier one of this action, and has no weight itself
    is_ambiguous: bool  # its name has several meanings, and no option sets its weight

    def to_json(self) -> dict[str, Any]:
        return {
            "weight": self.weight,
            "is_seen": self.is_seen,
            "action": self.action,
            "is_removal": self.is_removal,
            "is_ambiguous": self.is_ambiguous,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        keys = ("weight", "is_seen", "action", "is_removal", "is_ambiguous")
        return cls(*(stored[key] for key in keys))


@dataclass(frozen=True)
class InteractionMetadata:
    """The tables that a model is trained on, and how to interpret them."""

    table: TableName  # with the columns of sql/training/ratings/interactions.sql
    feedback: str
    id_types: dict[str, str]
    attribute_tables: AttributeTables = field(default_factory=dict)
    events: TableName | None = None  # the unweighted rows of `table`, to store for later updates
    excluded_items: tuple[str, ...] = ()
    event_options: EventOptions = field(default_factory=EventOptions)
    event_types: EventTypes = field(default_factory=dict)
    popular_half_life: float | None = None  # None: choose it from the data
    attribute_notations: AttributeNotations = field(default_factory=dict)
    # On the driver: item_id and published_at (UTC), for each listed item that has a time.
    item_times: TableName | None = None
    item_time_column: ItemTimeColumn | None = None

    def get_attribute_table(self, entity_type: str) -> str:
        """Return the table of the users' or the items' attributes, or an empty subquery."""
        id_column = f"CAST(NULL AS {self.id_types[entity_type]}) AS {entity_type}_id"
        return self.attribute_tables.get(entity_type) or f"(SELECT {id_column} WHERE false)"

    def build_read_config(self, detected: DetectedFormat) -> dict[str, Any]:
        """Return the entries of `Manifest.read_config` that tell updates how to read sources."""
        detected = detected.add_attribute_notations(self.attribute_notations)
        column = self.item_time_column
        entries = {"item_time_column": column.to_json()} if column else {}
        return {"detected_format": detected.to_json(), **entries}


def load_item_time_column(manifest: Manifest) -> ItemTimeColumn | None:
    stored = manifest.read_config.get("item_time_column")
    return ItemTimeColumn.from_json(stored) if stored else None


def stage_sources(
    workspace: Workspace,
    sources: Sources,
    config: TrainingConfig,
    erasures: ErasureRecord | None = None,
) -> tuple[StagedSource, InteractionMetadata]:
    """Read `sources` into `workspace`. `erasures` is the record of the model being replaced."""
    sources.validate_item_time_col(config.item_time_col)
    options = config.read_options
    staged = stage_ratings(workspace, sources.ratings, options, sources.con, erasures)
    attributes = stage_attribute_sources(
        workspace,
        sources,
        staged.id_types,
        staged.erasures,
        options,
        [staged.events],
        config.item_time_col,
    )
    return staged, stage_interactions(workspace, staged, config, attributes)


def stage_attribute_sources(
    workspace: Workspace,
    sources: Sources,
    id_types: Mapping[str, str],
    erasures: ErasureRecord,
    options: ReadOptions,
    event_tables: Sequence[str],
    item_time_col: str | None,
    stored: StoredAttributes | None = None,
) -> Attributes:
    """Stage `sources.users` and `sources.items`, where present, without erased users.

    `event_tables` hold the known IDs. In an update, the result is merged into `stored`.
    """
    stored_rows, stored_format, stored_column = stored or ({}, DetectedFormat(), None)
    tables, notations, opened_sources = {}, {}, {}
    for entity_type, source in (("user", sources.users), ("item", sources.items)):
        if source is None:
            continue
        staged = stage_attributes(
            workspace,
            source,
            entity_type,
            id_types[entity_type],
            options,
            sources.con,
            event_tables=event_tables,
            stored_rows=stored_rows.get(entity_type),
            is_update=stored is not None,
            stored_format=stored_format.to_json(),
        )
        tables[entity_type], notations[entity_type], opened_sources[entity_type] = staged
    if (users := tables.get("user")) and erasures.has_erasures:
        erasure_filter = ErasureFilter.create(workspace, erasures, users)
        if erased_count := workspace.count_rows(erasure_filter.table):
            workspace.create_table_as(users, erasure_filter.select_attributes(users))
            log.warning(f"Left out the attributes of {erased_count:,} erased user(s).")
    for entity_type, rows in stored_rows.items():
        tables[entity_type] = _merge_attributes(
            workspace, entity_type, rows, tables.get(entity_type)
        )
    options = stored_format.add_missing_values(
        stored_format.complete_options(options, "date_format")
    )
    reader = ItemTimeReader(workspace, tables.get("item"), opened_sources.get("item"), options)
    return Attributes(tables, notations, reader.stage_times(item_time_col, stored_column))


def _merge_attributes(
    workspace: Workspace, entity_type: str, old_rows: str, new_rows: TableName | None
) -> TableName:
    """Return a table of the query `old_rows`, updated with any `new_rows`, which it replaces."""
    if not new_rows:
        return workspace.create_table_as(f"{entity_type}_attribute_rows", old_rows)
    tables = {
        "old_rows": add_column_aliases(f"({old_rows})", cfsql_id=f"{entity_type}_id"),
        "new_rows": add_column_aliases(new_rows, cfsql_id=f"{entity_type}_id"),
    }
    replaced = [name.lower() for name in workspace.con.table(new_rows).columns]
    path = "training/update/merge.sql#attributes"
    return workspace.create_table(new_rows, path, tables=tables, replaced=replaced)


def stage_interactions(
    engine: Engine,
    staged: StagedSource,
    config: TrainingConfig,
    attributes: Attributes,
) -> InteractionMetadata:
    """Weight the events of `staged` for a new model, and log how each event type counts."""
    options, explicit = config.event_options, staged.feedback == "explicit"
    table, event_types = create_interactions_view(
        engine, "interactions", staged.events, options, explicit=explicit
    )
    _validate_event_options(options, event_types, staged.label, explicit=explicit)
    report_event_types(event_types, options, staged.label)
    return InteractionMetadata(
        table,
        staged.feedback,
        staged.id_types,
        attributes.tables,
        staged.events,
        config.excluded_items,
        options,
        event_types,
        attribute_notations=attributes.notations,
        item_times=attributes.item_times.table,
        item_time_column=attributes.item_times.column,
    )


def create_interactions_view(
    engine: Engine,
    name: str,
    events: str,
    options: EventOptions,
    known_types: Mapping[str, EventType | None] | None = None,
    *,
    explicit: bool,
) -> tuple[TableName, EventTypes]:
    """Create the view `name` of the table `events`, weighted by event type.

    Return it with `known_types` and the other types that occur, the most frequent first. A known
    type that is None is classified before the others.
    """
    tables = {"events": events}
    occurring = engine.fetch_row("training/ratings/event_types.sql#occurring", tables=tables)
    if not occurring["names"]:
        path = "training/ratings/interactions.sql#untyped"
        return engine.create_view(name, path, tables=tables, explicit=explicit), {}
    rows = zip(occurring["counts"], occurring["names"], occurring["raw_names"], strict=True)
    raw_names = {key: raw for _, key, raw in sorted(rows, key=lambda row: (-row[0], row[1]))}
    known_types = known_types or {}
    event_types = {key: each for key, each in known_types.items() if each}
    for keys in (known_types, raw_names):
        texts = {key: raw_names.get(key, key) for key in keys}
        event_types = _resolve_types(texts, options, event_types, explicit=explicit)

    types = list(event_types.values())
    undone_actions = {each.action for each in types if each.is_removal}
    if not explicit and occurring["has_negative_value"]:
        undone_actions.add("cart")  # a negative quantity removes the item from the cart too
    actions = [each.action if each.action in undone_actions else None for each in types]
    type_rows = render_sql(
        "training/ratings/event_types.sql#table",
        names=list(event_types),
        weights=[0 if each.is_removal else each.weight for each in types],
        is_seen=[each.is_seen for each in types],
        is_removal=[each.is_removal for each in types],
        undone_actions=actions,
    )
    tables["event_types"] = engine.create_table_as("event_types", type_rows)
    if any(actions):
        tables["remaining_events"] = engine.create_table(
            f"{name}_remaining_events", "training/ratings/removals.sql#remaining", tables=tables
        )
        events = engine.create_view(
            f"{name}_net_events", "training/ratings/removals.sql#net_events", tables=tables
        )
    path = "training/ratings/interactions.sql#typed"
    view = engine.create_view(name, path, tables={"net_events": events}, explicit=explicit)
    return view, event_types


def load_event_types(manifest: Manifest) -> dict[str, EventType | None]:
    """Return a model's event types. Format 2 has only their names, so each is None."""
    if not manifest.event_types:
        return dict.fromkeys(manifest.event_weights)
    return {name: EventType.from_json(stored) for name, stored in manifest.event_types.items()}


def _resolve_types(
    raw_names: dict[str, str], options: EventOptions, known_types: EventTypes, *, explicit: bool
) -> EventTypes:
    """Return `known_types` and the new types in `raw_names`, which maps names to source text."""
    option_weights, seen_names = options.parse_weights(), options.parse_seen_types()
    meanings = {
        name: None if explicit else classify_event_type(text)
        for name, text in raw_names.items()
        if name not in known_types
    }
    # The known types decide whether only purchases are seen, so that no later row changes that.
    if known_types:
        seen_actions = {each.action for each in known_types.values() if each.is_seen}
        is_all_seen = seen_actions != {"purchase"}
    else:
        is_all_seen = not any(
            _is_purchase(meaning) and option_weights.get(name, 1) > 0
            for name, meaning in meanings.items()
        )
    event_types = dict(known_types)
    for name, meaning in meanings.items():
        weight = option_weights.get(name, meaning.weight if meaning else DEFAULT_WEIGHT)
        inferred = None if name in option_weights else meaning
        is_ambiguous = inferred is not None and inferred.action is None
        if explicit:
            is_seen = weight != 0
        elif seen_names:
            is_seen = name in seen_names
        else:
            is_seen = weight > 0 and not is_ambiguous and (is_all_seen or _is_purchase(meaning))
        # With a weight from `options`, a removal is an ordinary event that no removal undoes.
        action = meaning.action if meaning and (inferred or not meaning.is_removal) else None
        is_removal = inferred is not None and inferred.is_removal
        event_types[name] = EventType(weight, is_seen, action, is_removal, is_ambiguous)
    return event_types


def _is_purchase(meaning: EventMeaning | None) -> bool:
    return meaning is not None and meaning.action == "purchase" and not meaning.is_removal


def _validate_event_options(
    options: EventOptions, event_types: EventTypes, label: str, *, explicit: bool
) -> None:
    """Raise CfsqlError if `options` can have no effect on the source named `label`."""
    event, seen_event = format_option("event"), format_option("seen_event")
    if (options.event or options.seen_event) and not event_types:
        raise CfsqlError(
            f"{label} has no event types, which {event} and {seen_event} require.\n"
            f"Specify their column with {format_option('event_col')}."
        )
    if explicit and (options.seen_event or set(options.parse_weights().values()) - {0, 1}):
        raise CfsqlError(
            f"{label} has explicit ratings, which are not weighted and are all seen. So"
            f" {seen_event} has no effect, and {event} can only ignore a type, with the weight 0.\n"
            f"Omit those options, or pass {format_option('rating_col', 'none')} to train on the"
            " event types."
        )


def report_event_types(event_types: EventTypes, options: EventOptions, label: str) -> None:
    """Log how each type counts, and warn of ambiguous names and of options that match no type."""
    for name in dict.fromkeys([*options.parse_weights(), *options.parse_seen_types()]):
        if name not in event_types:
            log.warning("%s has no event of the type %r.", label, name)
    if not event_types:
        return
    weights = [
        f"{format_excerpt(name)} "
        + (f"undoes {each.action}" if each.is_removal else f"= {each.weight:g}")
        for name, each in event_types.items()
    ]
    seen_names = [format_excerpt(name) for name, each in event_types.items() if each.is_seen]
    log.info(f"Weights of events: {_join(weights)}. Seen: {_join(seen_names) or 'none'}.")
    if ambiguous := [
        format_excerpt(name) for name, each in event_types.items() if each.is_ambiguous
    ]:
        log.warning(
            "These event types have ambiguous names, and so count as no purchase, like or dislike:"
            f" {_join(ambiguous)}. Set their meaning with {format_option('event')} and"
            f" {format_option('seen_event')}."
        )


def _join(texts: list[str]) -> str:
    omitted_count = len(texts) - _MAX_REPORTED_TYPES
    suffix = f", and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(texts[:_MAX_REPORTED_TYPES]) + suffix
