"""Appends batches of events to a store, a directory of Parquet parts (see docs/store.md)."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cfsql.db.connection import Connection, RuntimeOptions
from cfsql.db.progress import log
from cfsql.db.remote import require_local_path
from cfsql.db.templates import ENTITY_TYPES, render_sql
from cfsql.db.workspace import Workspace, open_workspace
from cfsql.errors import CfsqlError, format_option
from cfsql.options import reject_unknown_options
from cfsql.sources.deduplication import Batch, History
from cfsql.sources.erasure import ErasureRecord
from cfsql.sources.feedback import BINS_PER_UNIT, MAX_POINTS
from cfsql.sources.ids import IdType, cast_id_columns, find_common_type
from cfsql.sources.options import DetectedFormat, ReadOptions
from cfsql.sources.ratings import read_ratings
from cfsql.sources.staging import ParsedSource, StagedSource
from cfsql.sources.store_format import (
    COLUMN_ROLES,
    Part,
    is_store,
    list_parts,
    lock_for_read,
    merge_erasures,
)
from cfsql.sources.table import translate_read_errors
from cfsql.store.erasure import apply_erasures
from cfsql.store.writer import (
    build_next_path,
    commit_parts,
    lock_for_write,
    select_events,
    write_part,
)

# Every read opens each part. So once a store has this many, new rows extend the last part,
# as long as that stays small enough to rewrite quickly.
MIN_PARTS_TO_EXTEND = 16
MAX_EXTENDED_ROWS = 500_000


@dataclass(frozen=True)
class LoadResult:
    rows: int  # added by this call
    skipped_batches: int  # batches with no new row
    total_rows: int  # in the store afterwards


def load(
    sources: Any,
    store: str | os.PathLike[str],
    *,
    con: Connection | None = None,
    force: bool = False,
    **options: Any,
) -> LoadResult:
    """Append the events that `store` does not have yet, atomically.

    Args:
        sources: A file, glob, URL, store, frame, table or query, or a list of them.
        store: A local directory: a store, or a new or empty directory, which becomes one.
        con: The connection on which a table or query is read.
        force: Treat every row as new, except those of erased users.
        **options: Read options such as `user_col`, and runtime options such as `threads`.

    Returns:
        The `rows` added, the number of `skipped_batches`, and the store's `total_rows`.

    Raises:
        CfsqlError: An option or source is invalid, `store` is not a store, or a batch has another
            feedback type or overlaps the stored events ambiguously. No rows are added.
    """
    read_options, runtime_options = ReadOptions.pop_from(options), RuntimeOptions.pop_from(options)
    reject_unknown_options(options, ReadOptions, RuntimeOptions)
    require_local_path(store, "A store")
    directory = Path(store).expanduser()
    with open_workspace(runtime_options) as workspace:
        _validate_directory(directory)
        # Reading may be slow and may fail, so it precedes creating and locking the directory.
        stored_format = _read_stored_format(workspace, directory)
        source = read_ratings(workspace, sources, read_options, con, stored_format)
        staged = None
        if not is_store(directory):
            if not any(table.row_count or table.dropped_counts for table in source.tables):
                log.warning(f"{source.label} has no new rows.")
                return LoadResult(0, 0, 0)
            staged = source.stage(_choose_initial_id_types(source), force=force)
        directory.mkdir(parents=True, exist_ok=True)
        with lock_for_write(directory), translate_read_errors(str(directory)):
            parts = list_parts(workspace, directory)
            if parts and not merge_erasures(parts).includes(source.erasures):
                apply_erasures(workspace, parts, source.erasures)
                parts = list_parts(workspace, directory)
            if parts:
                staged = source.stage_after(_get_history(parts), select_events(parts), force=force)
            assert staged
            if staged.row_count:
                _append_events(directory, parts, source, staged)
    total_count = staged.row_count + sum(part.row_count for part in parts)
    if staged.row_count:
        log.info(
            f"Added {staged.row_count:,} rows of {staged.label} ({staged.column_summary}) to"
            f" {directory}, which now holds {total_count:,}."
        )
    else:
        log.warning(f"{staged.label} has no new rows.")
    batch_count = sum(len(table.batches) for table in source.tables)
    return LoadResult(staged.row_count, batch_count - len(staged.new_batches), total_count)


def _validate_directory(directory: Path) -> None:
    # is_store() comes last, since another load may add the first part between the checks.
    has_content = directory.exists() and (not directory.is_dir() or any(directory.glob("[!.]*")))
    if has_content and not is_store(directory):
        raise CfsqlError(f"{directory} is not a store. Name a store, or a new or empty directory.")


def _read_stored_format(workspace: Workspace, directory: Path) -> dict[str, Any] | None:
    if not is_store(directory):
        return None
    with lock_for_read(directory):
        return list_parts(workspace, directory)[-1].detected_format


def _choose_initial_id_types(source: ParsedSource) -> dict[str, str]:
    """Return the ID types of a new store, in which DOUBLE IDs that are all integers are BIGINT."""
    return {
        entity: find_common_type(IdType(t.id_types[entity].normalized_name) for t in source.tables)
        for entity in ENTITY_TYPES
    }


def _get_history(parts: list[Part]) -> History:
    fingerprints = [batch.fingerprint for part in parts for batch in part.batches]
    return History(parts[0].feedback, parts[0].id_types, fingerprints, merge_erasures(parts))


def _append_events(
    store: Path, parts: list[Part], source: ParsedSource, staged: StagedSource
) -> None:
    """Write the staged events. In the same commit, widen parts that lack their types or columns."""
    last = parts[-1] if parts else None
    if parts:
        _validate_feedback(store, parts[0], source, staged)
    first = parts[0] if parts else staged  # the first batch sets the store's feedback type
    roles = {"rating", "time"}.union(*(table.mapping.roles for table in source.tables))
    id_types, stored = staged.id_types, parts[0].columns if parts else ()
    columns = tuple(name for name, role in COLUMN_ROLES.items() if name in stored or role in roles)
    stored_format = DetectedFormat.from_json(last.detected_format if last else {})
    new = Part(
        path=build_next_path(store, last),
        feedback=first.feedback,
        feedback_basis=first.feedback_basis,
        id_types=id_types,
        batches=_make_fingerprints_unique(staged.new_batches, parts),
        columns=columns,
        detected_format=stored_format.merge_later(staged.detected_format).to_json(),
        erasures=ErasureRecord.create_empty() if parts else staged.erasures,
    )

    def select_widened(part: Part) -> str:
        return cast_id_columns(select_events([part]), part.id_types, id_types)

    query = f"FROM {staged.events}"
    # Rows cannot move from one file to another atomically, so parts are never merged later.
    is_small = last and last.row_count + staged.row_count <= MAX_EXTENDED_ROWS
    if last and is_small and len(parts) >= MIN_PARTS_TO_EXTEND:
        tables = {"part_events": select_widened(last), "new_events": query}
        query = render_sql("store/events.sql#extended", tables=tables)
        new = replace(
            last,
            id_types=id_types,
            batches=last.batches + new.batches,
            columns=columns,
            detected_format=new.detected_format,
        )
    outdated = [part for part in parts if (part.id_types, part.columns) != (id_types, columns)]
    for part in outdated:
        if part.path != new.path:
            widened = replace(part, id_types=id_types, columns=columns)
            write_part(source.workspace, widened, select_widened(part), part)
    write_part(source.workspace, new, query, last)
    commit_parts(store)
    for entity, new_type in id_types.items():
        if outdated and (old_type := outdated[0].id_types[entity]) != new_type:
            log.warning(f"Widened the {entity} IDs of {store} from {old_type} to {new_type}.")


def _make_fingerprints_unique(batches: tuple[Batch, ...], parts: list[Part]) -> tuple[Batch, ...]:
    """Add a random tag to the fingerprint of a batch that is loaded again, or a model skips it."""
    used, result = {batch.fingerprint for part in parts for batch in part.batches}, []
    for fingerprint, row_count in batches:
        if fingerprint in used:
            fingerprint = f"{fingerprint}-{os.urandom(4).hex()}"
        used.add(fingerprint)
        result.append(Batch(fingerprint, row_count))
    return tuple(result)


def _validate_feedback(
    store: Path, first: Part, source: ParsedSource, staged: StagedSource
) -> None:
    """Reject a batch whose feedback type clearly differs from that of the `first` part."""
    if (first.feedback == "explicit") == (staged.feedback == "explicit"):
        return
    # One batch's values are weak evidence, unless they are too large to be ratings.
    tables = source.tables
    if first.feedback == "explicit":
        is_certain = any(max(t.histogram, default=0) > MAX_POINTS * BINS_PER_UNIT for t in tables)
    else:
        is_certain = first.feedback_basis == "columns" and any(t.has_rating_name for t in tables)
    if is_certain or staged.feedback_basis != "values":
        raise CfsqlError(
            f"{store} holds {first.feedback} feedback, and {staged.label} is {staged.feedback}"
            f" ({staged.column_summary}).\nLoad it into a separate store, or pass"
            f" {format_option('feedback', first.feedback)}."
        )
