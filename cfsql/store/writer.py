"""Writes a store's parts atomically: a killed run changes nothing, or the next run completes it.

New and rewritten parts are written to a staging directory. Renaming that to .committed commits
them, and each then replaces its target in one rename. Until then, cfsql reads it from .committed.
"""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cfsql.db.files import copy_permissions, hold_lock, replace_file, sync_paths
from cfsql.db.templates import Sql, format_literal, render_sql
from cfsql.db.workspace import Workspace
from cfsql.sources.ids import cast_id_columns
from cfsql.sources.store_format import COMMITTED_DIRECTORY, LOCK_FILE, PART_SUFFIX, Part
from cfsql.sources.table import FAST_PARQUET_OPTIONS, NON_PARQUET_TYPES, format_path_literal

_STAGING_DIRECTORY = ".drafts"
_LINKED_DIRECTORY = ".pending"  # a killed run of release 0.2 left symbolic links to parts in it


@contextmanager
def lock_for_write(store: Path) -> Iterator[None]:
    """Hold the store's lock, after recovering from any killed run."""
    with hold_lock(store / LOCK_FILE):
        _resolve_part_links(store)
        _apply_committed_parts(store)
        try:
            yield
        finally:
            shutil.rmtree(store / _STAGING_DIRECTORY, ignore_errors=True)


def build_next_path(store: Path, last: Part | None) -> Path:
    """Return the path of the part after `last`. Its random tag distinguishes two stores' parts."""
    number = int(last.path.name.partition("-")[0]) + 1 if last else 1
    return store / f"{number:08d}-{os.urandom(4).hex()}{PART_SUFFIX}"


def select_events(parts: list[Part]) -> Sql:
    """Return a query for the events of `parts`, which have the same columns and ID types."""
    query = render_sql(
        "store/events.sql#stored", paths=[format_path_literal(part.path) for part in parts]
    )
    return cast_id_columns(query, _get_parquet_id_types(parts[0]), parts[0].id_types)


def create_staging_directory(store: Path) -> Path:
    (store / _STAGING_DIRECTORY).mkdir(exist_ok=True)
    return store / _STAGING_DIRECTORY


def write_part(workspace: Workspace, part: Part, query: str, permissions_from: Part | None) -> None:
    """Write the rows of `query` to the staging directory, for `commit_parts` to publish."""
    path = create_staging_directory(part.path.parent) / part.path.name
    query = cast_id_columns(query, part.id_types, _get_parquet_id_types(part))
    footer = format_literal(json.dumps(part.to_json()))
    workspace.con.execute(
        f"COPY (SELECT user_id, item_id, {', '.join(part.columns)} FROM ({query}))"
        f" TO {format_literal(path.absolute())}"
        f" ({FAST_PARQUET_OPTIONS}, KV_METADATA {{cfsql: {footer}}})"
    )
    if permissions_from:
        copy_permissions(permissions_from.path, path)


def commit_parts(store: Path) -> None:
    """Publish all written parts together. Each replaces any part with the same name."""
    paths = list((store / _STAGING_DIRECTORY).iterdir())
    sync_paths(*paths, store / _STAGING_DIRECTORY)
    if len(paths) == 1:
        replace_file(paths[0], store / paths[0].name)
    else:
        (store / _STAGING_DIRECTORY).rename(store / COMMITTED_DIRECTORY)
    sync_paths(store)
    _apply_committed_parts(store)


def _get_parquet_id_types(part: Part) -> dict[str, str]:
    return {
        entity: "VARCHAR" if type_name in NON_PARQUET_TYPES else type_name
        for entity, type_name in part.id_types.items()
    }


def _apply_committed_parts(store: Path) -> None:
    """Delete the uncommitted parts, and move the committed ones into the store."""
    shutil.rmtree(store / _STAGING_DIRECTORY, ignore_errors=True)
    if (store / COMMITTED_DIRECTORY).exists():
        # Oldest first: DuckDB takes a glob's types from its first file, so that must widen first.
        for path in sorted((store / COMMITTED_DIRECTORY).iterdir()):
            replace_file(path, store / path.name)
        sync_paths(store)
        (store / COMMITTED_DIRECTORY).rmdir()


def _resolve_part_links(store: Path) -> None:
    """Replace each link into `_LINKED_DIRECTORY` with its target, or delete it if it dangles."""
    if not (store / _LINKED_DIRECTORY).exists():
        return
    for path in list(store.iterdir()):
        if path.is_symlink() and path.readlink().parts[0] == _LINKED_DIRECTORY:
            if path.exists():
                path.resolve().replace(path)
            else:
                path.unlink()
    sync_paths(store)
    shutil.rmtree(store / _LINKED_DIRECTORY)
