"""Finds the events of a source that a model, a store or an earlier batch already has.

A batch is the rows of one file, table, query or frame. An identical batch is recognized by its
fingerprint, and a partial overlap by comparing events (see sql/sources/overlap). Equal events are
not always duplicates: a customer may order the same item twice on one date. Without a time of day
or an order column, the fraction of equal events decides.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from cfsql.db.progress import log
from cfsql.db.templates import TableName
from cfsql.db.workspace import Workspace
from cfsql.errors import CfsqlError, format_option
from cfsql.sources.erasure import ErasureRecord

_ROW_FINGERPRINT_PREFIX = "rows-"  # the others hash a file's bytes: Spark's, and format 1's

# The thresholds of an overlap (see docs/store.md), within the period that both sides cover.
_MAX_COINCIDENT_MATCHES = 5  # so few equal events never prove an overlap
_MIN_REPEATED_FRACTION = 0.95  # of the earlier events: the batch exports all of them again
_MIN_OVERLAP_FRACTION = 0.8  # of the smaller side
_MIN_EXCESS_FRACTION = 0.25  # above the coincidence rate; a smaller excess is noise
_MAX_RUN_COINCIDENCE_RATE = 0.3  # from here, consecutive matches may be a coincidence too


class Batch(NamedTuple):
    fingerprint: str
    row_count: int


@dataclass(frozen=True)
class History:
    """The metadata of the events that a model or a store already has."""

    feedback: str
    id_types: dict[str, str]
    batch_fingerprints: Sequence[str]
    erasures: ErasureRecord
    totals_through: str | None = None  # see sql/sources/overlap/format_1_matches.sql

    @property
    def has_file_fingerprints(self) -> bool:
        return not all(each.startswith(_ROW_FINGERPRINT_PREFIX) for each in self.batch_fingerprints)


@dataclass(frozen=True)
class _Evidence:
    """A row of sql/sources/overlap/evidence.sql."""

    batch: int
    match_count: int
    existing_match_count: int  # matches with the target's events, not with an earlier batch's
    event_count: int
    earlier_event_count: int
    coincidence_rate: float
    has_run: bool  # the batch starts or ends with more than _MAX_COINCIDENT_MATCHES in a row
    has_times: bool
    has_order: bool

    def classify(self) -> Literal["overlap", "ambiguous", "coincidence"]:
        min_match_count = 1 if self.has_times or self.has_order else 2
        repeated_count = _MIN_REPEATED_FRACTION * self.earlier_event_count
        if self.match_count >= max(repeated_count, min_match_count):
            return "overlap"
        if self.match_count <= _MAX_COINCIDENT_MATCHES:
            return "coincidence"
        if self.has_run and self.coincidence_rate < _MAX_RUN_COINCIDENCE_RATE:
            return "overlap"
        fraction = self.match_count / min(self.event_count, self.earlier_event_count)
        if fraction - self.coincidence_rate < _MIN_EXCESS_FRACTION:
            return "coincidence"
        return "overlap" if fraction >= _MIN_OVERLAP_FRACTION else "ambiguous"


def subtract_rows(
    workspace: Workspace, batches: Sequence[Batch], starts: list[int], rows: str
) -> list[Batch]:
    """Return `batches`, which begin at `starts`, without the `position` values of `rows`."""
    relation = workspace.build_relation(
        "sources/overlap/batches.sql#row_counts", tables={"counted_rows": rows}, starts=starts
    )
    counts = dict(relation.fetchall())
    return [
        Batch(batch.fingerprint, batch.row_count - counts.get(number, 0))
        for number, batch in enumerate(batches, 1)
    ]


def create_dropped_table(workspace: Workspace) -> TableName:
    """Create an empty table for the positions of the source's events that do not count."""
    workspace.con.execute("CREATE OR REPLACE TABLE dropped (position BIGINT)")
    return TableName("dropped")


def fetch_event_bounds(
    workspace: Workspace, source_events: TableName, existing_events: TableName
) -> dict[str, Any]:
    tables = {"source_events": source_events, "existing_events": existing_events}
    return workspace.fetch_row("sources/overlap/bounds.sql", tables=tables)


def append_duplicates(
    workspace: Workspace,
    dropped: TableName,
    source_events: TableName,
    existing_events: TableName,
    labels: Mapping[int, str],
    *,
    is_explicit: bool,
    totals_through: str | None = None,
) -> None:
    """Append to `dropped` the `source_events` that `existing_events` or an earlier batch has.

    Raises CfsqlError, with the batch's entry in `labels`, if an overlap is ambiguous.
    """
    tables = {"source_events": source_events, "existing_events": existing_events}
    bounds = fetch_event_bounds(workspace, source_events, existing_events)
    workspace.create_view(
        "hashed_events", "sources/overlap/hashed_events.sql", tables=tables, **bounds
    )
    hashes = workspace.create_duplicates_table(
        "duplicate_hashes", "sources/overlap/matches.sql#hashes"
    )
    copies = workspace.create_table("copies", "sources/overlap/matches.sql#copies")
    matches = workspace.create_table("matches", "sources/overlap/matches.sql#matches")
    if totals_through and not is_explicit:
        path = "sources/overlap/format_1_matches.sql"
        workspace.append_rows(matches, path, tables=tables, totals_through=totals_through)
    has_matches = workspace.count_rows(matches) > 0
    if has_matches and is_explicit:
        workspace.append_rows(dropped, "sources/overlap/duplicate_ratings.sql", tables=tables)
    elif has_matches:
        relation = workspace.build_relation(
            "sources/overlap/evidence.sql", run_length=_MAX_COINCIDENT_MATCHES + 1
        )
        batches = [
            row["batch"]
            for row in relation.to_dicts()
            if _is_overlap(_Evidence(**row), bounds, labels)
        ]
        workspace.append_rows(dropped, "sources/overlap/matches.sql#of_batches", batches=batches)
    workspace.drop_tables(hashes, copies, matches)


def _is_overlap(evidence: _Evidence, bounds: dict[str, Any], labels: Mapping[int, str]) -> bool:
    """Return True if a batch's matches are duplicates, or False if they are new events."""
    # A time of day or an order identifies an event, so any equal row is the same event.
    if evidence.has_order or (evidence.has_times and bounds["has_clock"]):
        return True
    result = evidence.classify()
    existing_count = bounds["existing_count"]
    is_same_table = evidence.existing_match_count == evidence.event_count == existing_count
    if result == "overlap" and (evidence.has_times or is_same_table):
        return True
    # In doubt, the files of one source are consecutive parts of one log.
    if result == "coincidence" or (result == "ambiguous" and not evidence.existing_match_count):
        return False
    others = "already stored" if evidence.existing_match_count else "of the files before it"
    missing = "time of day" if evidence.has_times else "times"
    raise CfsqlError(
        f"{evidence.match_count:,} rows of {labels[evidence.batch]} equal rows {others}."
        f" With no {missing}, they may be new or may count twice.\n"
        "Pass only the new rows. If all of these are new, pass them to update or load with"
        f" {format_option('force', True)}."
    )


def warn_of_duplicates(label: str, row_count: int) -> None:
    if row_count:
        log.warning(f"{label}: already had {row_count:,} of its rows, which count once.")
