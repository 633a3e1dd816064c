"""Migrates the tables of a model in an older format, or presents them in the current one."""

from dataclasses import dataclass, replace
from typing import override

from cfsql.db.connection import Connection
from cfsql.db.templates import ObjectNames, Sql, render_sql
from cfsql.manifest import FORMAT_VERSION, Manifest
from cfsql.serving.queries import ServingQueries
lazy from cfsql.algorithms.auto.signal_set import SignalSet


@dataclass(frozen=True)
class _Format2Names(ObjectNames):
    """Presents the two sparse tables of `auto` in format 2 as the single table `item_links`."""

    item_links: str = ""

    @override
    def get_internal_name(self, logical_name: str, owner: str = "") -> Sql:
        if logical_name == "item_links":
            return Sql(f"({self.item_links})")
        return super().get_internal_name(logical_name, owner)


def build_scoring_names(manifest: Manifest) -> ObjectNames:
    """Return names through which the batch scorer can read a model of format 2 or later."""
    if item_links := _render_format_2_links(manifest):
        return _Format2Names(manifest.name, manifest.build_tag, item_links)
    return manifest.object_names


def render_events(manifest: Manifest, names: ObjectNames) -> Sql:
    """Return a query of the model's events. `names` are the model's, or those of a copy."""
    if manifest.has_events:
        return Sql(f"FROM {names.get_internal_name('events')}")
    path = (
        "serving/format_1/events.sql"
        if manifest.format_version == 1
        else "training/ratings/single_events.sql"
    )
    return render_sql(path, names, explicit=manifest.statistics.is_explicit)


def migrate_tables(con: Connection, manifest: Manifest) -> Manifest:
    """Convert a copy of a model's tables to the current format. Its results do not change."""
    if manifest.format_version == 1:
        manifest = _migrate_format_1(con, manifest)
    if manifest.format_version == 2:
        manifest = _migrate_format_2(con, manifest)
    return manifest


def _migrate_format_1(con: Connection, manifest: Manifest) -> Manifest:
    names = manifest.object_names
    tables = {
        "events": render_events(manifest, names),
        "shortlists": render_sql("training/shortlists.sql#empty"),
    }
    for name in ("rejected", "ratings", "users"):
        tables[name] = render_sql(f"serving/format_1/tables.sql#{name}", names)
    for name, query in tables.items():
        con.execute(f"CREATE OR REPLACE TABLE {names.get_internal_name(name)} AS {query}")
    for unused in ("cancelled", "als_catalog", "bpmf_catalog"):
        con.execute(f"DROP TABLE IF EXISTS {names.get_internal_name(unused)}")
    return replace(manifest, format_version=2, has_events=True)


def _migrate_format_2(con: Connection, manifest: Manifest) -> Manifest:
    names = manifest.object_names
    if item_links := _render_format_2_links(manifest):
        rows = render_sql("serving/scores/sparse.sql#sorted_links", links=item_links)
        con.execute(f"CREATE TABLE {names.get_internal_name('item_links', 'auto')} AS {rows}")
        for unused in ("links", "successors"):
            con.execute(f"DROP TABLE IF EXISTS {names.get_internal_name(unused, 'auto')}")
    manifest = replace(manifest, format_version=FORMAT_VERSION)
    ServingQueries(con, manifest).scores.create_item_rows()
    return manifest


def _render_format_2_links(manifest: Manifest) -> Sql | None:
    if manifest.format_version != 2 or manifest.algorithm != "auto":
        return None
    tables = (
        manifest.object_names.get_internal_name(name, "auto") for name in ("links", "successors")
    )
    signal_set = SignalSet.from_json(manifest.learned["signals"])
    return signal_set.render_links(manifest.statistics, *tables)
