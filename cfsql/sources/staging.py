"""Combines a source's parsed tables into one view of the events that are new to the target.

The target is the model or store that receives them. Batches that it already has are skipped by
fingerprint, the events of erased users are removed, and overlapping batches are deduplicated.
"""

import os
from dataclasses import dataclass, field, replace

from cfsql.db.templates import ENTITY_TYPES, Sql, TableName, add_column_aliases, render_sql
from cfsql.db.workspace import Workspace
from cfsql.errors import CfsqlError
from cfsql.sources.deduplication import (
    Batch,
    History,
    append_duplicates,
    create_dropped_table,
    subtract_rows,
    warn_of_duplicates,
)
from cfsql.sources.erasure import (
    ErasureFilter,
    ErasureRecord,
    render_matches,
    warn_of_erased_events,
)
from cfsql.sources.ids import (
    cast_id_columns,
    find_common_type,
    has_normalized_integers,
    widen_id_type,
)
from cfsql.sources.options import DetectedFormat, Feedback, FeedbackBasis, ReadOptions
from cfsql.sources.parsing import ParsedTable, merge_detected_formats
from cfsql.sources.readers import FileInput
from cfsql.sources.table import define_view, generate_unique_name
from cfsql.sources.validation import validate_source

_POSITIONS_PER_TABLE = 1 << 40
# Each later query would otherwise plan the parsing again, which takes longer than scanning so few.
_MAX_MATERIALIZED_ROWS = 100_000
# Joins a batch's fingerprint to a random tag, to name the rows that were restored from that batch.
_RESTORED_SEPARATOR = "+"
_NO_TABLE = TableName("")


@dataclass(frozen=True)
class StagedSource:
    """A source's new events, and how they were read."""

    label: str
    events: TableName  # with the columns of sql/sources/events.sql
    row_count: int
    feedback: Feedback
    feedback_basis: FeedbackBasis  # a store counts as "columns"
    id_types: dict[str, str]  # by entity type
    batch_fingerprints: tuple[str, ...]  # including those of skipped batches
    column_summary: str  # which column had which role, for messages
    detected_format: DetectedFormat  # of this source and those before it, for later batches
    options: ReadOptions
    erasures: ErasureRecord  # the target's merged with the source's, and applied to `events`
    new_batches: tuple[Batch, ...] = ()  # those that have rows in `events`, in order
    existing_events: TableName = _NO_TABLE  # the target's, in `id_types`; Spark has none


@dataclass(frozen=True)
class _Segment:
    """A batch and its location in the source. Only a store's part has several batches."""

    table_index: int
    start: int  # the position of its first row in that table
    batch: Batch

    @property
    def position(self) -> int:
        return self.table_index * _POSITIONS_PER_TABLE + self.start


@dataclass(frozen=True)
class ParsedSource:
    """A source that has been read into the workspace, so staging does not access it again."""

    workspace: Workspace
    label: str
    tables: list[ParsedTable]
    options: ReadOptions
    files: dict[int, FileInput] = field(default_factory=dict)  # by the index of their table
    is_store: bool = False  # then its batches were deduplicated when they were loaded
    erasures: ErasureRecord = field(default_factory=ErasureRecord.create_empty)  # of its stores

    def infer_id_types(self, target_types: dict[str, str] | None = None) -> dict[str, str]:
        """Return the tables' common types. Where `target_types` has VARCHAR, IDs remain text."""
        return {
            entity: "VARCHAR"
            if (target_types or {}).get(entity) == "VARCHAR"
            else find_common_type(table.id_types[entity] for table in self.tables)
            for entity in ENTITY_TYPES
        }

    def stage(
        self,
        id_types: dict[str, str],
        *,
        force: bool = False,
        erasures: ErasureRecord | None = None,
    ) -> StagedSource:
        """Stage a test set, or the first source of a target. `erasures` is a replaced model's."""
        if not any(table.row_count for table in self.tables):
            validate_source(self.label, self.tables, self.options)  # may name the cause
            raise CfsqlError(f"{self.label} has no usable rows: it is empty.")
        source = replace(self, erasures=erasures.merge(self.erasures)) if erasures else self
        staged = source.validate_and_describe(TableName("events"), id_types)
        return source._create_views(staged, None, render_sql("sources/events.sql#empty"), force)

    def stage_after(self, history: History, existing_query: str, *, force: bool) -> StagedSource:
        """Stage the events that are new to a target whose events `existing_query` selects.

        The IDs have the target's types, or wider ones if a new ID would not fit.
        """
        id_types = {}
        for entity, existing_type in history.id_types.items():
            views = [(table.view, table.id_types[entity]) for table in self.tables]
            id_types[entity] = widen_id_type(self.workspace, f"{entity}_id", existing_type, views)
        source = replace(self, erasures=history.erasures.merge(self.erasures))
        staged = source.validate_and_describe(TableName("batch_events"), id_types)
        return source._create_views(staged, history, existing_query, force)

    def validate_and_describe(self, events: TableName, id_types: dict[str, str]) -> StagedSource:
        """Validate the tables together and infer the feedback type. All rows count as new."""
        feedback, feedback_basis = validate_source(self.label, self.tables, self.options)
        fingerprints = (batch.fingerprint for table in self.tables for batch in table.batches)
        return StagedSource(
            label=self.label,
            events=events,
            row_count=sum(table.row_count for table in self.tables),
            feedback=feedback,
            feedback_basis=feedback_basis,
            id_types=id_types,
            batch_fingerprints=tuple(dict.fromkeys(fingerprints)),
            column_summary=next((table.mapping.describe() for table in self.tables), ""),
            detected_format=merge_detected_formats(self.tables),
            options=self.options,
            erasures=self.erasures,
        )

    def _create_views(
        self, staged: StagedSource, history: History | None, existing_query: str, force: bool
    ) -> StagedSource:
        """Create `staged.events` and `existing_events`, and return `staged` with its new rows."""
        workspace, target = self.workspace, history or staged
        existing_query = cast_id_columns(existing_query, target.id_types, staged.id_types)
        existing_events = define_view(workspace, existing_query, "existing_events")
        staged = replace(staged, existing_events=existing_events)
        is_explicit = target.feedback == "explicit"
        segments, known = self._partition_batches(history, is_explicit=is_explicit, force=force)
        may_overlap = bool(segments) and not force and self._may_overlap(staged, segments, history)
        query = self._select_events(staged, segments, has_history=bool(history))
        restored = list[_Segment]()
        if known and self.erasures.has_revocations:
            restored_events, restored = self._restore_events(staged, known)
            if restored:
                query = Sql(f"{query} UNION ALL BY NAME FROM {restored_events}")
                segments = sorted([*segments, *restored], key=lambda segment: segment.position)

        dropped = create_dropped_table(workspace)
        query, erased_count = self._exclude_erased_events(query, dropped)
        if staged.row_count <= _MAX_MATERIALIZED_ROWS:
            query = Sql(f"FROM {workspace.create_table_as(generate_unique_name(), query)}")
        source_events = define_view(workspace, query, "source_events")
        if may_overlap:
            indexes = [segment.table_index for segment in segments]
            append_duplicates(
                workspace,
                dropped,
                source_events,
                existing_events,
                {self._get_batch_number(i): self.tables[i].mapping.label for i in indexes},
                is_explicit=is_explicit,
                totals_through=history.totals_through if history else None,
            )

        batches = [segment.batch for segment in segments]
        if restored or workspace.count_rows(dropped):
            starts = [segment.position for segment in segments]
            batches = subtract_rows(workspace, batches, starts, dropped)
            tables = {"source_events": source_events, "dropped": dropped}
            workspace.create_view(staged.events, "sources/events.sql#remaining", tables=tables)
        else:
            define_view(workspace, f"SELECT * EXCLUDE (batch) FROM {source_events}", staged.events)
        row_count = sum(batch.row_count for batch in batches)
        warn_of_erased_events(self.label, erased_count)
        warn_of_duplicates(self.label, staged.row_count - row_count - erased_count)
        new_batches = tuple(batch for batch in batches if batch.row_count)
        return replace(staged, row_count=row_count, new_batches=new_batches)

    def _exclude_erased_events(self, query: Sql, dropped: TableName) -> tuple[Sql, int]:
        """Return `query` without erased events, and their count. Append them to `dropped`."""
        if not self.erasures.has_erasures:
            return query, 0
        erasure_filter = ErasureFilter.create(self.workspace, self.erasures, query)
        if not self.workspace.count_rows(erasure_filter.table):
            return query, 0
        erased = erasure_filter.select_events(query, erased=True)
        self.workspace.con.execute(f"INSERT INTO {dropped} SELECT position FROM ({erased})")
        return erasure_filter.select_events(query), self.workspace.count_rows(dropped)

    def _restore_events(
        self, staged: StagedSource, known: list[_Segment]
    ) -> tuple[TableName, list[_Segment]]:
        """Create a table of the rows of `known` batches that a now revoked erasure removed.

        Also return a segment for each batch that has any, with their count and a new fingerprint.
        """
        tables = {
            "known_events": self._select_events(staged, known, has_history=True),
            "matches": render_matches(self.erasures, "known_events"),
            "existing_events": staged.existing_events,
        }
        restored_events = self.workspace.create_table(
            "restored_events", "sources/erasure/restored_events.sql", tables=tables
        )
        batches, starts = [each.batch for each in known], [each.position for each in known]
        remainders = subtract_rows(self.workspace, batches, starts, restored_events)
        tag = _RESTORED_SEPARATOR + os.urandom(4).hex()
        return restored_events, [
            replace(segment, batch=Batch(remainder.fingerprint + tag, restored_count))
            for segment, remainder in zip(known, remainders, strict=True)
            if (restored_count := segment.batch.row_count - remainder.row_count) > 0
        ]

    def _partition_batches(
        self, history: History | None, *, is_explicit: bool, force: bool
    ) -> tuple[list[_Segment], list[_Segment]]:
        """Return the new batches, and those whose fingerprint is in `history`.

        A batch that repeats an earlier one of this source is in neither list.
        """
        existing, visited = set(history.batch_fingerprints if history else ()), set[str]()
        new, known = list[_Segment](), list[_Segment]()
        compares_files = history and history.has_file_fingerprints and not force
        for index, table in enumerate(self.tables):
            file = self.files.get(index) if compares_files else None
            is_known_file = file is not None and file.compute_fingerprint() in existing
            # Without times, a repeated batch of ratings may override the batches in between.
            is_unordered = is_explicit and {"time", "order"}.isdisjoint(table.mapping.roles)
            is_always_new = (force or is_unordered) and not is_known_file
            start = 0
            for batch in table.batches:
                if is_always_new:
                    new.append(_Segment(index, start, batch))
                elif batch.fingerprint not in visited:
                    names = {batch.fingerprint, batch.fingerprint.partition(_RESTORED_SEPARATOR)[0]}
                    is_known = is_known_file or not existing.isdisjoint(names)
                    (known if is_known else new).append(_Segment(index, start, batch))
                visited.add(batch.fingerprint)
                start += batch.row_count
        return new, known

    def _may_overlap(
        self, staged: StagedSource, segments: list[_Segment], history: History | None
    ) -> bool:
        if not history:
            return len({self._get_batch_number(each.table_index) for each in segments}) > 1
        # A target that has read only this store has a prefix of its deduplicated batches.
        existing = tuple(history.batch_fingerprints)
        is_prefix = bool(existing) and staged.batch_fingerprints[: len(existing)] == existing
        return not (self.is_store and is_prefix)

    def _get_batch_number(self, table_index: int) -> int:
        """Return a table's `batch` in sql/sources/overlap. All parts of a store have the same."""
        return 1 if self.is_store else table_index + 1

    def _select_events(
        self, staged: StagedSource, segments: list[_Segment], *, has_history: bool
    ) -> Sql:
        """Return a query for the usable rows of `segments`, with IDs of `staged.id_types`."""
        ids, existing_events = {}, staged.existing_events
        for entity, type_name in staged.id_types.items():
            id_name, value = f"{entity}_id", f"{entity}_written"
            if type_name != "VARCHAR":
                value = f"CAST({id_name} AS {type_name})"
            elif has_history and has_normalized_integers(self.workspace, existing_events, id_name):
                value = f"id_text({value})"  # numbers that were widened to text lost their ".0"
            ids[f"common_{id_name}"] = value
        queries = [
            render_sql(
                "sources/events.sql#usable",
                tables={"parsed": add_column_aliases(table.view, **ids)},
                offset=index * _POSITIONS_PER_TABLE,
                batch=self._get_batch_number(index),
                all_usable=table.all_usable,
                start=start,
                stop=stop,
            )
            for index, table in enumerate(self.tables)
            for start, stop in _merge_ranges(table, [s for s in segments if s.table_index == index])
        ]
        if not queries:
            return Sql(f"SELECT *, 1 AS batch FROM {existing_events} WHERE false")
        return Sql(f"SELECT * FROM ({' UNION ALL '.join(f'({query})' for query in queries)})")


def _merge_ranges(
    table: ParsedTable, segments: list[_Segment]
) -> list[list[int]] | list[tuple[None, None]]:
    """Return the start and stop of each run of adjacent `segments`; None for the entire table."""
    if len(segments) == len(table.batches):
        return [(None, None)]
    ranges: list[list[int]] = []
    for segment in segments:
        if not ranges or ranges[-1][1] != segment.start:
            ranges.append([segment.start, segment.start])
        ranges[-1][1] += segment.batch.row_count
    return ranges
