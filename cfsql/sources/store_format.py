"""The file format of a store, and consistent reads of it. `cfsql.store` writes it."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import duckdb

from cfsql.db.files import LockUnsupportedError, hold_lock
from cfsql.db.workspace import Workspace
from cfsql.errors import CfsqlError
from cfsql.sources.deduplication import Batch
from cfsql.sources.erasure import ErasureRecord
from cfsql.sources.options import Feedback, FeedbackBasis
from cfsql.sources.table import format_path_literal, generate_unique_name

FORMAT_VERSION = 3
PART_SUFFIX = ".cfsql.parquet"
COMMITTED_DIRECTORY, LOCK_FILE = ".committed", ".lock"  # see cfsql.store.writer
COLUMN_ROLES = {"rating": "rating", "timestamp": "time", "event": "event", "step": "order"}
_FOOTER_KEYS = {"format", "feedback", "feedback_from", "id_types", "batches"}
_FOOTER_KEYS |= {"columns", "detected_format", "erasures", "column_names", "first_id_types"}


@dataclass(frozen=True)
class Part:
    """A Parquet file, and the metadata in its footer under the key `cfsql`."""

    path: Path
    feedback: Feedback
    feedback_basis: FeedbackBasis
    id_types: dict[str, str]
    batches: tuple[Batch, ...]  # in the order of their rows
    columns: tuple[str, ...]  # after the IDs: rating, timestamp, and possibly event and step
    detected_format: dict[str, Any]  # the JSON of a `DetectedFormat`; the last part's is current
    erasures: ErasureRecord

    @property
    def row_count(self) -> int:
        return sum(batch.row_count for batch in self.batches)

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT_VERSION,
            "feedback": self.feedback,
            "feedback_from": self.feedback_basis,
            "id_types": self.id_types,
            "batches": [[batch.fingerprint, batch.row_count] for batch in self.batches],
            "columns": list(self.columns),
            "detected_format": self.detected_format,
            "erasures": self.erasures.to_json(),
        }

    @classmethod
    def from_json(cls, path: Path, footer: dict[str, Any]) -> Self:
        """Parse the footer of `path`. Raise CfsqlError if a later release wrote it."""
        if footer["format"] > FORMAT_VERSION:
            raise CfsqlError(
                f"The store {path.parent} has format {footer['format']}, and this cfsql reads up"
                f" to format {FORMAT_VERSION}. Upgrade cfsql."
            )
        if unknown_keys := footer.keys() - _FOOTER_KEYS:
            raise CfsqlError(
                f"{path} has footer keys that this cfsql does not know:"
                f" {', '.join(sorted(unknown_keys))}.\nUpgrade cfsql to the release that wrote it."
            )
        return cls(
            path=path,
            feedback=footer["feedback"],
            feedback_basis=footer["feedback_from"],
            id_types=footer["id_types"],
            batches=tuple(Batch(fingerprint, count) for fingerprint, count in footer["batches"]),
            # Format 1 has none of the following. Format 2 has `column_names`.
            columns=tuple(footer.get("columns", ("rating", "timestamp"))),
            detected_format=footer.get("detected_format", footer.get("column_names", {})),
            erasures=ErasureRecord.from_json(footer.get("erasures")),
        )


def is_store(path: str | os.PathLike[str]) -> bool:
    return os.path.isdir(path) and any(Path(path).glob(f"*{PART_SUFFIX}"))  # noqa: PTH112


def list_parts(workspace: Workspace, store: Path) -> list[Part]:
    """Return the parts, oldest first. The caller holds the store's lock."""
    paths = {path.name: path for path in _stat_parts(store)}  # a committed file takes precedence
    return [_read_part(workspace, paths[name]) for name in sorted(paths)]


def list_sibling_parts(workspace: Workspace, files: Iterable[Path]) -> list[Part]:
    """Return all parts of each store that has a part among `files`, as after a glob of a store."""
    parts = []
    for store in {file.parent for file in files if file.name.endswith(PART_SUFFIX)}:
        with lock_for_read(store):
            paths = [path for path in _stat_parts(store) if path.name.endswith(PART_SUFFIX)]
            parts += [_read_part(workspace, path) for path in sorted(paths)]
    return parts


def create_snapshot(workspace: Workspace, store: Path) -> list[Part]:
    """Link or copy the parts into the workspace, where a later write cannot replace them."""
    parts = []
    with lock_for_read(store):
        for part in list_parts(workspace, store):
            path = workspace.directory / f"{generate_unique_name()}.parquet"
            try:
                path.hardlink_to(part.path.resolve())
            except OSError:
                shutil.copyfile(part.path, path)
            parts.append(replace(part, path=path))
    return parts


def merge_erasures(parts: list[Part]) -> ErasureRecord:
    """Return the store's record. Each footer has it as of that part's last erasure."""
    return ErasureRecord.create_empty().merge(*(part.erasures for part in parts))


@contextmanager
def lock_for_read(store: Path) -> Iterator[None]:
    """Block writers if the lock is available to this user. Raise CfsqlError if a part changed."""
    with ExitStack() as stack:
        if os.access(store / LOCK_FILE, os.W_OK) or (os.name == "nt" and os.access(store, os.W_OK)):
            with suppress(PermissionError, LockUnsupportedError):
                stack.enter_context(hold_lock(store / LOCK_FILE))
        before = _stat_parts(store)
        try:
            yield
        finally:
            if _stat_parts(store) != before:
                raise CfsqlError(f"{store} was written to while it was being read. Try again.")


def _stat_parts(store: Path) -> dict[Path, tuple[int, int]]:
    """Return each part's inode and mtime. Skip dangling links, which release 0.2 could leave."""
    statuses = {}
    for path in (*store.glob("*.parquet"), *store.glob(f"{COMMITTED_DIRECTORY}/*.parquet")):
        with suppress(FileNotFoundError):
            status = path.stat()
            statuses[path] = status.st_ino, status.st_mtime_ns
    return statuses


def _read_part(workspace: Workspace, path: Path) -> Part:
    if not path.name.endswith(PART_SUFFIX):
        raise CfsqlError(
            f"{path} is in a store but is not one of its parts.\n"
            "Move it out, then add it with cfsql load."
        )
    try:
        footer = workspace.fetch_row("sources/store_footer.sql", path=format_path_literal(path))
        part = Part.from_json(path, json.loads(footer["metadata"]))
        if part.row_count != footer["row_count"]:
            raise ValueError("the batches' row counts do not add up to the file's")
    except duckdb.OutOfMemoryException, duckdb.InterruptException:
        raise
    except (duckdb.Error, KeyError, TypeError, ValueError) as error:
        raise CfsqlError(
            f"{path} is damaged.\nRestore it, or move it out of the store and load its rows again."
        ) from error
    return part
