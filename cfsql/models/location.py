"""The interface of a model's file or schema, and the rules of versioning that both follow."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Protocol, Self

from cfsql.db.connection import Connection, RuntimeOptions
from cfsql.db.workspace import Workspace
from cfsql.errors import CfsqlError, format_option
from cfsql.manifest import Manifest
from cfsql.sources.erasure import ErasureRecord

MODEL_FILE_SUFFIX = ".duckdb"
PREVIOUS_ALIAS = "cfsql_previous"  # the database into which `Location.load` reads a model
_RESERVED_NAMES = ("main", "temp", "system", "memory", "information_schema", "pg_catalog")


class Location(Protocol):
    """Where a model or a kept version is stored: a `FileLocation` or a `SchemaLocation`."""

    @property
    def name(self) -> str: ...

    @property
    def path(self) -> Path | None:
        """The model's file, or None for a schema."""

    def claim(self) -> Self:
        """Return the location, with its name, for a new model. Raise if it cannot be replaced."""

    def connect(self, options: RuntimeOptions) -> tuple[Connection, str]:
        """Return a connection that can query the model, and the model's name on it.

        A file gets a new connection with `options`, which the caller must close.
        """

    def read_manifest(self) -> Manifest | None:
        """Return the current model's manifest, or None if there is no model."""

    def read_erasures(self) -> ErasureRecord:
        """Return the record that a model written here must include."""

    def load(self, workspace: Workspace, *, for_update: bool) -> tuple[Self, Manifest]:
        """Make the model's tables readable in `workspace`, in the database PREVIOUS_ALIAS.

        Return this location under the model's name, and the manifest. If `for_update`, raise if
        the model cannot be replaced, or is encrypted and `workspace.allow_plaintext` is false.
        """

    def stage_model(self, workspace: Workspace) -> AbstractContextManager[None]:
        """Attach an empty database to `workspace` as `name`, in which to build the next model."""

    def publish(
        self, workspace: Workspace, manifest: Manifest, base_build_tag: str | None = None
    ) -> None:
        """Replace the model with the staged one, atomically.

        See `validate_no_conflict` for `base_build_tag`, and `assign_version` for the version.
        """

    def list_versions(self) -> Sequence[Location]:
        """Return the kept versions, oldest first, then any under a former name of the file."""

    def list_copies(self) -> Sequence[Location]:
        """Return `list_versions`, then this location, unless only its versions still exist."""

    def roll_back(self) -> Manifest:
        """Replace the model with the latest kept version, atomically, and return its manifest."""

    def delete(self) -> None:
        """Delete the model, or the kept version, that is here."""

    def scrub_on_exit(self, *, warn_of_unreachable: bool = False) -> AbstractContextManager[None]:
        """Wrap an erasure, and then remove what replaced builds left on the disk.

        Raise on entry if that is impossible, and on exit if any data remains.
        `warn_of_unreachable` also logs where versions may exist that `list_versions` omits.
        """


def validate_model_name(name: str) -> str:
    """Return `name`, or raise if it is empty or reserved."""
    if not name or name.lower() in _RESERVED_NAMES:
        raise CfsqlError(
            f"A model cannot be called {name!r}: DuckDB reserves that name.\n"
            f"Choose another, or specify one with {format_option('name')}."
        )
    return name


def validate_no_conflict(old: Manifest | None, new: Manifest, base_build_tag: str | None) -> None:
    """Raise if replacing `old` with `new` would undo another run's changes.

    `base_build_tag` identifies the build that `new` was derived from, which must still be `old`.
    If it is None, `new` only has to include the erasures of `old`.
    """
    if base_build_tag:
        has_conflict = old is None or old.build_tag != base_build_tag
    else:
        has_conflict = old is not None and not new.erasures.includes(old.erasures)
    if has_conflict:
        raise CfsqlError(
            f"Another run changed the model {new.name} concurrently, so this run wrote nothing.\n"
            "Run it again."
        )


def assign_version(manifest: Manifest, old: Manifest | None, numbers: Iterable[int]) -> Manifest:
    """Return `manifest` with a version above `old.version` and `numbers`, unless it has one.

    A new version whose `keep` is None inherits `old.keep`.
    """
    if manifest.version:
        return manifest
    keep = old.keep if old and manifest.keep is None else manifest.keep
    return replace(manifest, keep=keep, version=1 + max([old.version if old else 0, *numbers]))


def should_retain_version(manifest: Manifest, old: Manifest) -> bool:
    """Return True if `old` becomes a kept version. `forget` reuses the number, so it keeps none."""
    return bool(manifest.keep) and manifest.version != old.version


def delete_excess_versions(versions: Mapping[int, Location], keep: int) -> None:
    for number in sorted(versions, reverse=True)[keep:]:
        versions[number].delete()


def find_rollback_version(numbers: Iterable[int], current: Manifest | None, label: object) -> int:
    """Return the highest of `numbers` below `current.version`, which a crash may have copied."""
    earlier_numbers = [number for number in numbers if not current or number < current.version]
    if not earlier_numbers:
        raise CfsqlError(
            f"No earlier version of {label} is kept.\n"
            f"Train with {format_option('keep')} to keep them from now on."
        )
    return max(earlier_numbers)
