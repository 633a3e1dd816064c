"""Stores a model in its own file, which is built in the target's directory and then renamed.

Version 7 of movies.duckdb is kept as movies.duckdb.versions/7/movies.duckdb.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import duckdb

from cfsql.db.connection import Connection, RuntimeOptions
from cfsql.db.files import (
    commit_file,
    copy_permissions,
    create_temporary_directory,
    get_lock_path,
    hold_lock,
    sync_paths,
    write_atomically,
)
from cfsql.db.progress import log
from cfsql.db.templates import format_literal, quote_identifier, render_sql
from cfsql.db.workspace import Workspace
from cfsql.errors import CfsqlError, format_option
from cfsql.manifest import Manifest
from cfsql.models.attachment import (
    PROBE_ALIAS,
    attach_to_private_connection,
    find_attached_path,
    inspect_model_file,
    read_file_manifest,
)
from cfsql.models.catalog import filter_model_entries, list_entries
from cfsql.models.location import (
    MODEL_FILE_SUFFIX,
    PREVIOUS_ALIAS,
    assign_version,
    delete_excess_versions,
    find_rollback_version,
    should_retain_version,
    validate_model_name,
    validate_no_conflict,
)
from cfsql.serving.interface import install_interface
from cfsql.sources.erasure import ErasureRecord

_DEFAULT_NAME_COMMENT = "named after its file"  # stored on the manifest's table
_VERSIONS_SUFFIX = ".versions"


@dataclass(frozen=True)
class FileLocation:
    """A `Location`, which documents the methods. `explicit_name` overrides the file's name."""

    path: Path
    explicit_name: str | None = None

    @property
    def name(self) -> str:
        return validate_model_name(self.explicit_name or _get_default_name(self.path))

    def claim(self) -> Self:
        """Reuse the existing model's name, since its readers' queries depend on it.

        If that was the default name, the new model also gets the default for the current `path`.
        """
        if not self._has_file():
            return self
        with RuntimeOptions().connect() as con:
            existing = self._inspect_replaceable(con, PROBE_ALIAS)
            query = render_sql("models/tables.sql#comments", database=PROBE_ALIAS)
            has_default_name = (_DEFAULT_NAME_COMMENT,) in con.sql(query).fetchall()
        if self.explicit_name or (has_default_name and not self.path.is_symlink()):
            return self
        if existing.name != _get_default_name(self.path):
            log.info(
                f"{self.path} keeps its name, {existing.name}. {format_option('name')} changes it."
            )
        return replace(self, explicit_name=existing.name)

    def connect(self, options: RuntimeOptions) -> tuple[Connection, str]:
        con = options.connect()
        return con, attach_to_private_connection(con, self.path)

    def read_manifest(self) -> Manifest | None:
        return read_file_manifest(self.path) if self._has_file() else None

    def read_erasures(self) -> ErasureRecord:
        """Fall back to the kept versions, which still hold the record if the file was deleted."""
        if manifest := self.read_manifest():
            return manifest.erasures
        records = (version.read_erasures() for version in self.find_versions().values())
        return ErasureRecord.create_empty().merge(*records)

    def load(self, workspace: Workspace, *, for_update: bool) -> tuple[Self, Manifest]:
        if for_update:
            manifest = self._inspect_replaceable(workspace.con, PREVIOUS_ALIAS)
        else:
            manifest = inspect_model_file(workspace.con, self.path, PREVIOUS_ALIAS)
        return replace(self, explicit_name=manifest.name), manifest

    @contextmanager
    def stage_model(self, workspace: Workspace) -> Iterator[None]:
        with create_temporary_directory(self.path.resolve().parent) as directory:
            alias = quote_identifier(self.name)
            # DuckDB 1.4 cannot open the default format of 2.0. Staging needs no write-ahead log.
            workspace.con.execute(
                f"ATTACH {format_literal(directory / 'staged.duckdb')} AS {alias}"
                " (STORAGE_VERSION 'v1.4.0', RECOVERY_MODE no_wal_writes)"
            )
            try:
                yield
            finally:
                with suppress(duckdb.Error):  # Windows cannot delete an open file
                    workspace.con.execute(f"DETACH DATABASE IF EXISTS {alias}")

    def publish(
        self, workspace: Workspace, manifest: Manifest, base_build_tag: str | None = None
    ) -> None:
        con, target = workspace.con, self.path.resolve()
        # Windows cannot replace an open file.
        con.execute(f"DETACH DATABASE IF EXISTS {PREVIOUS_ALIAS}")
        with hold_lock(get_lock_path(target)):
            old = self._inspect_replaceable(con, PROBE_ALIAS) if self._has_file() else None
            con.execute(f"DETACH DATABASE IF EXISTS {PROBE_ALIAS}")
            validate_no_conflict(old, manifest, base_build_tag)
            if old and self._keep_option_path.exists():
                old = replace(old, keep=int(self._keep_option_path.read_text()))
            versions = self.find_versions()
            manifest = assign_version(manifest, old, versions)
            staged_path = self._finalize_staged_file(con, manifest)
            if old and should_retain_version(manifest, old):
                new_path = self._versions_directory / str(old.version) / target.name
                version_path = versions[old.version].path if old.version in versions else new_path
                version_path.parent.mkdir(parents=True, exist_ok=True)
                with write_atomically(version_path) as copy:
                    copy_permissions(target, shutil.copyfile(target, copy))
            _replace_database_file(staged_path, target)
            if not old or manifest.version != old.version:
                self._keep_option_path.unlink(missing_ok=True)
            if manifest.keep is not None:
                delete_excess_versions(self.find_versions(), manifest.keep)

    def find_versions(self) -> dict[int, FileLocation]:
        """Return the kept versions by number. Each has the file name that the model had then."""
        return {
            int(path.parent.name): FileLocation(path)
            for path in self._versions_directory.glob("[0-9]*/*")
            if path.parent.name.isdecimal()
            and path.is_file()
            and (path.name == self._versions_directory.stem or path.suffix == MODEL_FILE_SUFFIX)
        }

    def list_versions(self) -> list[FileLocation]:
        return [
            version
            for location in (self, *self._find_former_locations())
            for _, version in sorted(location.find_versions().items())
        ]

    def list_copies(self) -> list[FileLocation]:
        versions = self.list_versions()
        return versions if versions and not self.path.exists() else [*versions, self]

    def roll_back(self) -> Manifest:
        if not (self._has_file() or self.find_versions()):
            raise CfsqlError(f"There is no model file {self.path}. Check the path.")
        try:
            with hold_lock(get_lock_path(self.path.resolve())):
                return self._restore_latest_version()
        except OSError as error:
            raise CfsqlError(
                f"Cannot roll back {self.path}: {error}.\n"
                f"Check that its directory and {self._versions_directory.name} are writable."
            ) from error

    def delete(self) -> None:
        """Delete a kept version, and its two parent directories if they become empty."""
        for path in (self.path, get_lock_path(self.path)):
            path.unlink(missing_ok=True)
        sync_paths(self.path.parent)
        with suppress(OSError):
            self.path.parent.rmdir()
            self.path.parents[1].rmdir()

    @contextmanager
    def scrub_on_exit(self, *, warn_of_unreachable: bool = False) -> Iterator[None]:
        """Delete the staged files of killed runs. No more remains: each build is a new file."""
        yield
        for location in (self, *self._find_former_locations()):
            for directory in location._versions_directory.glob("[0-9]*/"):
                with create_temporary_directory(directory):  # which deletes the abandoned ones
                    pass
        if warn_of_unreachable and (manifest := self.read_manifest()):
            self._warn_of_unreachable_versions(manifest)

    @property
    def _versions_directory(self) -> Path:
        target = self.path.resolve()
        return target.with_name(target.name + _VERSIONS_SUFFIX)

    @property
    def _keep_option_path(self) -> Path:
        """Stores `keep` from a rollback to the next version, since the restored one may lack it."""
        return self._versions_directory / "keep"

    def _has_file(self) -> bool:
        if self.path.is_dir():
            raise CfsqlError(f"{self.path} is a directory. Specify a file, such as model.duckdb.")
        return self.path.exists() and self.path.stat().st_size > 0

    def _inspect_replaceable(self, con: Connection, alias: str) -> Manifest:
        """Attach the file as `alias`, and raise unless it holds a model and nothing else."""
        manifest = inspect_model_file(con, self.path, alias)
        entries = list_entries(con, alias, include_macros=True)
        if foreign_entries := set(entries) - set(filter_model_entries(manifest, entries, "main")):
            names = ", ".join(sorted(entry.name for entry in foreign_entries))
            raise CfsqlError(
                f"{self.path} holds more than a model ({names}), so it is not replaced.\n"
                "Move those objects out of it, or specify another file."
            )
        return manifest

    def _read_replaceable_manifest(self) -> Manifest | None:
        if not self._has_file():
            return None
        with RuntimeOptions().connect() as con:
            return self._inspect_replaceable(con, PROBE_ALIAS)

    def _finalize_staged_file(self, con: Connection, manifest: Manifest) -> Path:
        """Add the interface to the staged database, detach it, and return its path."""
        # The remaining tables include vectors, which ALP-RD compression only makes slower to read.
        con.execute("SET disabled_compression_methods = 'alprd'")
        install_interface(con, manifest)
        if self.name == _get_default_name(self.path.resolve()):
            table = manifest.object_names.get_internal_name("manifest")
            con.execute(f"COMMENT ON TABLE {table} IS {format_literal(_DEFAULT_NAME_COMMENT)}")
        staged_path, alias = find_attached_path(con, self.name), quote_identifier(self.name)
        assert staged_path is not None
        con.execute(f"CHECKPOINT {alias}; DETACH {alias}")
        return staged_path

    def _restore_latest_version(self) -> Manifest:
        current, versions = self._read_replaceable_manifest(), self.find_versions()
        version = versions[find_rollback_version(versions, current, self.path)]
        if not (manifest := version._read_replaceable_manifest()):
            raise CfsqlError(f"{version.path} is empty. Delete it to restore an earlier version.")
        validate_no_conflict(current, manifest, None)
        if current and current.keep and not self._keep_option_path.exists():
            with write_atomically(self._keep_option_path) as path:
                path.write_text(str(current.keep))
        _replace_database_file(version.path, self.path.resolve())
        version.delete()
        return manifest

    def _list_sibling_locations(self) -> list[FileLocation]:
        """Return the other model paths in this directory that have kept versions."""
        directories = sorted(self._versions_directory.parent.glob(f"?*{_VERSIONS_SUFFIX}"))
        siblings = (FileLocation(directory.with_suffix("")) for directory in directories)
        return [each for each in siblings if each._versions_directory != self._versions_directory]

    def _find_former_locations(self) -> list[FileLocation]:
        """Return the siblings whose file is missing and whose versions have this model's name."""
        missing = [each for each in self._list_sibling_locations() if not each.path.exists()]
        if not missing or not (manifest := self.read_manifest()):
            return []
        return [each for each in missing if each._has_versions_named(manifest.name)]

    def _has_versions_named(self, name: str) -> bool:
        """Return True if the latest kept version is a readable model called `name`."""
        try:
            versions = self.find_versions()
            return bool(versions) and read_file_manifest(versions[max(versions)].path).name == name
        except CfsqlError, OSError:
            return False

    def _warn_of_unreachable_versions(self, manifest: Manifest) -> None:
        former_locations = self._find_former_locations()
        for sibling in self._list_sibling_locations():
            is_orphaned = not sibling.path.exists() and bool(sibling.find_versions())
            if sibling not in former_locations and (
                is_orphaned or sibling._has_versions_named(manifest.name)
            ):
                log.warning(
                    f"{sibling._versions_directory} may hold earlier versions of this model, and"
                    f" was not changed. To erase from it too, run forget on {sibling.path}."
                )
        expects_versions = manifest.keep and manifest.version > 1
        if expects_versions and not (former_locations or self._versions_directory.exists()):
            log.warning(
                f"The model keeps versions, but {self._versions_directory} does not exist. If the"
                " file was moved, run forget on its former path too."
            )


def _replace_database_file(source: Path, target: Path) -> None:
    # The write-ahead log of an earlier file of this name would make the new one fail to open.
    target.with_name(f"{target.name}.wal").unlink(missing_ok=True)
    commit_file(source, target)


def _get_default_name(path: Path) -> str:
    """Return the alias that DuckDB would give the file: movies.v2.duckdb attaches as movies."""
    return path.name.lstrip(".").split(".")[0]
