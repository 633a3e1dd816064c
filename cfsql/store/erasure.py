"""Erases users from a store's parts, and revokes erasures."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

from cfsql.db.connection import RuntimeOptions
from cfsql.db.workspace import Workspace, open_workspace
from cfsql.errors import CfsqlError
from cfsql.sources.deduplication import subtract_rows
from cfsql.sources.erasure import (
    ErasureFilter,
    ErasureRecord,
    ErasureRequest,
    build_invalid_id_error,
    find_erasures,
    find_invalid_ids,
)
from cfsql.sources.store_format import Part, is_store, list_parts, merge_erasures
from cfsql.sources.table import translate_read_errors
from cfsql.store.writer import commit_parts, lock_for_write, select_events, write_part


def erase_from_store(
    directory: Path, user_ids: list[str], options: RuntimeOptions
) -> tuple[ErasureRequest, set[str]]:
    """Record the erasures and remove the events. Return the request, and the IDs that had rows."""
    with _open_store(directory, options) as (workspace, parts):
        existing, events = merge_erasures(parts), select_events(parts)
        request = ErasureRequest.create(workspace, user_ids, existing, events)
        id_type = parts[0].id_types["user"]
        if invalid_ids := find_invalid_ids(workspace, user_ids, id_type):
            raise build_invalid_id_error(invalid_ids, str(directory), id_type)
        present_ids = request.find_present(workspace, events)
        record = existing.merge(request.record)
        _rewrite_parts(workspace, parts, record, record.merge(request.unbounded_record))
        return request, present_ids


def revoke_in_store(directory: Path, user_ids: list[str], options: RuntimeOptions) -> set[str]:
    """Revoke the erasures of `user_ids`, and return the IDs that had one."""
    with _open_store(directory, options) as (workspace, parts):
        revoked = find_erasures(workspace, merge_erasures(parts), user_ids)
        for part in parts:
            if (record := part.erasures.revoke(revoked)) != part.erasures:
                write_part(workspace, replace(part, erasures=record), select_events([part]), part)
        if revoked:
            commit_parts(directory)
        return set(revoked.values())


def apply_erasures(workspace: Workspace, parts: list[Part], record: ErasureRecord) -> None:
    """Add another store's `record` to this store. The caller holds the store's write lock."""
    merged = merge_erasures(parts).merge(record)
    _rewrite_parts(workspace, parts, merged, merged)


@contextmanager
def _open_store(store: Path, options: RuntimeOptions) -> Iterator[tuple[Workspace, list[Part]]]:
    if not is_store(store):
        raise CfsqlError(f"{store} is not a store. Name a directory that cfsql load created.")
    with (
        open_workspace(options) as workspace,
        lock_for_write(store),
        translate_read_errors(str(store)),
    ):
        yield workspace, list_parts(workspace, store)


def _rewrite_parts(
    workspace: Workspace, parts: list[Part], stored: ErasureRecord, applied: ErasureRecord
) -> None:
    """Remove the events that `applied` excludes, and write `stored` to the footers, atomically.

    If no part loses an event, the smallest is rewritten to hold the record.
    """
    erasure_filter = ErasureFilter.create(workspace, applied, select_events(parts))
    changed: list[Part] = []
    if workspace.count_rows(erasure_filter.table):
        for part in parts:
            erased = erasure_filter.select_events(select_events([part]), erased=True)
            starts = [0, *accumulate(batch.row_count for batch in part.batches[:-1])]
            batches = tuple(subtract_rows(workspace, part.batches, starts, erased))
            if batches != part.batches:
                changed.append(replace(part, batches=batches))
    for part in changed or [min(parts, key=lambda part: part.row_count)]:
        query = f"{erasure_filter.select_events(select_events([part]))} ORDER BY position ASC"
        write_part(workspace, replace(part, erasures=stored), query, part)
    commit_parts(parts[0].path.parent)
