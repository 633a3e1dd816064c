"""Stores a model in a schema of the caller's database. A kept version has only its tables there.

A failed statement would abort the caller's transaction, so each precondition is looked up in the
catalog instead of being tested by a statement that may fail.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import duckdb

from cfsql.db.connection import Connection, RuntimeOptions, validate_model_encryption
from cfsql.db.templates import Sql, format_literal, quote_identifier, render_sql
from cfsql.db.workspace import Workspace
from cfsql.errors import CfsqlError
from cfsql.manifest import Manifest, read_manifest
from cfsql.models.catalog import (
    CatalogEntry,
    copy_tables,
    copy_to_workspace,
    filter_model_entries,
    list_entries,
)
from cfsql.models.location import (
    PREVIOUS_ALIAS,
    assign_version,
    delete_excess_versions,
    find_rollback_version,
    should_retain_version,
    validate_no_conflict,
)
from cfsql.serving.interface import install_interface, list_public_objects
from cfsql.serving.migration import migrate_tables
from cfsql.sources.erasure import ErasureRecord

# An unchanged table keeps its metadata slots, which it may share with a dropped table. No
# documented statement rewrites them, and DuckDB has deprecated this setting, so it may be absent.
METADATA_REUSE_SETTING = "experimental_metadata_reuse"


@dataclass(frozen=True)
class SchemaLocation:
    """A `Location`, which documents the methods. `version_build_tag` selects a kept version."""

    con: Connection
    name: str
    version_build_tag: str | None = None
    path = None

    def claim(self) -> Self:
        self._read_replaceable_manifest()
        return self

    def connect(self, options: RuntimeOptions) -> tuple[Connection, str]:
        self._require_manifest()
        return self.con, self.name

    def read_manifest(self) -> Manifest | None:
        return self._read_manifest(self._fetch_status())

    def read_erasures(self) -> ErasureRecord:
        manifest = self.read_manifest()
        return manifest.erasures if manifest else ErasureRecord.create_empty()

    def load(self, workspace: Workspace, *, for_update: bool) -> tuple[Self, Manifest]:
        if for_update:
            self._validate_encryption(workspace)
        manifest = self._require_manifest()
        copy_to_workspace(manifest, self.con, workspace, PREVIOUS_ALIAS)
        return self.claim() if for_update else self, manifest

    @contextmanager
    def stage_model(self, workspace: Workspace) -> Iterator[None]:
        self._validate_encryption(workspace)
        # A file would compress tables that are read only once. Above the memory limit, this spills.
        workspace.con.execute(f"ATTACH ':memory:' AS {quote_identifier(self.name)}")
        yield

    def publish(
        self, workspace: Workspace, manifest: Manifest, base_build_tag: str | None = None
    ) -> None:
        with _join_transaction(self.con):
            old = self._read_replaceable_manifest()
            validate_no_conflict(old, manifest, base_build_tag)
            manifest = assign_version(manifest, old, self.find_versions() if old else ())
            entries = self._list_schema_entries()
            old_entries = self._filter_model_entries(old, entries)
            if not self.version_build_tag:
                self._validate_public_names(manifest, set(entries) - set(old_entries))
            # The slow step comes first, so that the old model still works if it is interrupted.
            self.con.execute(f"CREATE SCHEMA IF NOT EXISTS {quote_identifier(self.name)}")
            copy_tables(manifest, workspace.con, self.con, self.name)
            if old and should_retain_version(manifest, old):
                old_entries = [entry for entry in old_entries if entry.object_type != "TABLE"]
            self._drop_entries(old_entries)
            if self.version_build_tag:
                migrate_tables(self.con, manifest).write(self.con)
                return
            install_interface(self.con, manifest)
            if manifest.keep is not None:
                delete_excess_versions(self.find_versions(), manifest.keep)

    def find_versions(self) -> dict[int, SchemaLocation]:
        """Return the kept versions by number."""
        names = (entry.name for entry in self._list_schema_entries(include_macros=False))
        matches = (re.fullmatch(r"cfsql_manifest_([0-9a-f]{8})", name) for name in names)
        build_tags = {match[1] for match in matches if match}
        if len(build_tags) <= 1:  # that of the current model
            return {}
        build_tags.discard(self._require_manifest().build_tag)
        versions = (replace(self, version_build_tag=build_tag) for build_tag in build_tags)
        return {version._require_manifest().version: version for version in versions}

    def list_versions(self) -> list[SchemaLocation]:
        return [version for _, version in sorted(self.find_versions().items())]

    def list_copies(self) -> list[SchemaLocation]:
        return [*self.list_versions(), self]

    def roll_back(self) -> Manifest:
        self._require_manifest()
        with _join_transaction(self.con):
            current, versions = self._read_replaceable_manifest(), self.find_versions()
            assert current
            restored = versions[find_rollback_version(versions, current, self.name)]
            manifest = restored._require_manifest()
            validate_no_conflict(current, manifest, None)
            self._drop_entries(self._filter_model_entries(current, self._list_schema_entries()))
            return install_interface(self.con, replace(manifest, keep=current.keep))

    def delete(self) -> None:
        """Drop the model's objects and kept versions, and the schema if it is then empty."""
        with _join_transaction(self.con):
            if not self.version_build_tag:
                delete_excess_versions(self.find_versions(), keep=0)
            entries = self._list_schema_entries()
            model_entries = self._filter_model_entries(self._read_replaceable_manifest(), entries)
            self._drop_entries(model_entries)
            if model_entries == entries and not self._fetch_rows("models/schema.sql#other_objects"):
                self.con.execute(f"DROP SCHEMA {quote_identifier(self.name)}")

    @contextmanager
    def scrub_on_exit(self, *, warn_of_unreachable: bool = False) -> Iterator[None]:
        """Overwrite the database's free space. No version is unreachable: all are in the schema."""
        database_path = self._fetch_status()["database_path"]
        if database_path and is_in_transaction(self.con):
            raise CfsqlError(
                f"Inside a transaction, erased rows of {self.name} would stay in {database_path}.\n"
                "Commit first, then run forget."
            )
        yield
        if database_path and (manifest := self._read_replaceable_manifest()):
            self._scrub_database(manifest, database_path)

    def _scrub_database(self, manifest: Manifest, database_path: str) -> None:
        filler_table = manifest.object_names.get_internal_name("filler")
        try:
            is_complete = _overwrite_free_space(self.con, filler_table)
        except duckdb.Error as error:
            raise CfsqlError(
                f"The IDs, ratings and attributes of users erased from {self.name} remain in the"
                f" bytes of {database_path}: {str(error).splitlines()[0].partition('. ')[0]}.\n"
                "Run forget again, with no other transaction open and the settings unlocked."
            ) from error
        if not is_complete and self._has_other_tables(manifest):
            raise CfsqlError(
                f"The rows of users erased from {self.name} are overwritten, but DuckDB"
                f" {duckdb.__version__} may keep some of their values in the metadata of other"
                f" tables in {database_path}.\nCopy the database to a new file with"
                " COPY FROM DATABASE, and delete the old file."
            )

    def _has_other_tables(self, manifest: Manifest) -> bool:
        entries = self._list_database_entries(include_macros=False)
        tables = {entry for entry in entries if entry.object_type == "TABLE"}
        return not tables.issubset(self._filter_model_entries(manifest, entries))

    def _read_manifest(self, status: dict[str, Any]) -> Manifest | None:
        if status["is_database_name"]:
            raise CfsqlError(
                f"{self.name} is the name of a database here, so a schema of that name would be"
                " ambiguous.\nGive the model another name."
            )
        if status["database_type"] != "duckdb":
            raise CfsqlError(
                f"The current database is of the type {status['database_type']}, which cannot hold"
                f" a model's macros.\nUse a file: path='{self.name}.duckdb' in Python, or that"
                " name as MODEL."
            )
        if not status["has_manifest"]:
            return None
        label = f"The schema {self.name}"
        try:
            return read_manifest(self.con, self.name, label, self.version_build_tag)
        except (duckdb.Error, KeyError) as error:
            raise CfsqlError(
                f"The model in the schema {self.name} is damaged: some of its objects are missing."
                "\nMove your own tables out of it, then run:"
                f" DROP SCHEMA {quote_identifier(self.name)} CASCADE"
            ) from error

    def _read_replaceable_manifest(self) -> Manifest | None:
        status = self._fetch_status()
        manifest = self._read_manifest(status)
        if status["is_read_only"]:
            raise CfsqlError(
                f"The database is open read-only, so the schema {self.name} cannot be written.\n"
                f"Open it for writing, or train into a file such as {self.name}.duckdb."
            )
        return manifest

    def _require_manifest(self) -> Manifest:
        if not (manifest := self.read_manifest()):
            raise CfsqlError(f"This database has no model called {self.name}. Train one first.")
        return manifest

    def _validate_encryption(self, workspace: Workspace) -> None:
        validate_model_encryption(self.con, self.name, allow_plaintext=workspace.allow_plaintext)

    def _validate_public_names(self, manifest: Manifest, others: set[CatalogEntry]) -> None:
        public_names = {name for _, name in list_public_objects(manifest)}
        if conflicts := sorted(each.name for each in others if each.name.lower() in public_names):
            raise CfsqlError(
                f"The schema {self.name} has its own {', '.join(conflicts)}, which a model would"
                " replace.\nRename that, or give the model another name."
            )

    def _fetch_status(self) -> dict[str, Any]:
        (status,) = self._fetch_rows("models/schema.sql#status")
        return status

    def _fetch_rows(self, path: str) -> list[dict[str, Any]]:
        self.con.complete()
        return self.con.sql(render_sql(path, name=self.name)).to_dicts()

    def _list_database_entries(self, *, include_macros: bool) -> list[CatalogEntry]:
        ((database,),) = self.con.sql("SELECT current_database()").fetchall()
        return list_entries(self.con, database, include_macros=include_macros)

    def _list_schema_entries(self, *, include_macros: bool = True) -> list[CatalogEntry]:
        entries = self._list_database_entries(include_macros=include_macros)
        return [entry for entry in entries if entry.schema.lower() == self.name.lower()]

    def _filter_model_entries(
        self, manifest: Manifest | None, entries: list[CatalogEntry]
    ) -> list[CatalogEntry]:
        """Return the model's entries. A kept version has no public ones."""
        entries = filter_model_entries(manifest, entries, self.name) if manifest else []
        return [entry for entry in entries if entry.name.endswith(self.version_build_tag or "")]

    def _drop_entries(self, entries: list[CatalogEntry]) -> None:
        for entry in entries:
            name = quote_identifier(entry.schema, entry.name)
            self.con.execute(f"DROP {entry.object_type} {name}")


def is_in_transaction(con: Connection) -> bool:
    """Return True if two consecutive statements have the same transaction ID."""
    first_id, second_id = (con.sql("SELECT txid_current()").fetchall() for _ in range(2))
    return first_id == second_id


@contextmanager
def _join_transaction(con: Connection) -> Iterator[None]:
    """Run in the caller's transaction if one is open, and otherwise in a new one."""
    if is_in_transaction(con):
        try:
            yield
        except duckdb.TransactionException as error:
            # No query reveals beforehand that it is read-only, or has written to another database.
            raise CfsqlError(
                f"DuckDB aborted the open transaction: {str(error).splitlines()[0]}\n"
                "Roll it back. Next time commit first, or train into a file."
            ) from error
        return
    con.begin()
    try:
        yield
    except BaseException:
        con.rollback()
        raise
    con.commit()


def _overwrite_free_space(con: Connection, filler_table: Sql) -> bool:
    """Fill the free space of the current database's file with `filler_table`, and drop it again.

    Dropped rows stay in free blocks. Each column's minimum and maximum, and a sample of its rows,
    stay in metadata blocks. DuckDB uses the free space of both before it lets the file grow.
    Return False if the metadata slots of other tables could not be rewritten.
    """
    drop_statement = f"DROP TABLE IF EXISTS {filler_table}; CHECKPOINT"
    con.execute(drop_statement)
    try:
        with _disable_metadata_reuse(con) as rewrites_metadata:
            byte_count = _measure_free_space(con)["block_bytes"]
            rows = render_sql("models/free_space.sql#filler", byte_count=byte_count)
            con.execute(f"CREATE TABLE {filler_table} AS {rows}; CHECKPOINT")
        # A comment is metadata. It also takes the blocks that the last checkpoint freed.
        comment = "-" * sum(_measure_free_space(con).values())
        con.execute(f"COMMENT ON TABLE {filler_table} IS {format_literal(comment)}; CHECKPOINT")
    finally:
        con.execute(drop_statement)
    return rewrites_metadata


def _measure_free_space(con: Connection) -> dict[str, int]:
    (byte_counts,) = con.sql(render_sql("models/free_space.sql#byte_counts")).to_dicts()
    return byte_counts


@contextmanager
def _disable_metadata_reuse(con: Connection) -> Iterator[bool]:
    """Yield False if this release of DuckDB lacks the setting."""
    try:
        ((original,),) = con.sql(f"SELECT current_setting('{METADATA_REUSE_SETTING}')").fetchall()
    except duckdb.CatalogException:
        original = None
    if original is None:
        yield False
        return
    con.execute(f"SET {METADATA_REUSE_SETTING} = false")
    try:
        yield True
    finally:
        con.execute(f"SET {METADATA_REUSE_SETTING} = {format_literal(original)}")
