"""A model's metadata: all that is needed, besides its tables, to query, copy or update it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from cfsql.algorithms import restore_algorithm
from cfsql.algorithms.base import Algorithm
from cfsql.algorithms.statistics import DatasetStatistics
from cfsql.db.connection import Connection
from cfsql.db.templates import ObjectNames, format_literal, quote_identifier, render_sql
from cfsql.errors import CfsqlError
from cfsql.sources.erasure import ErasureRecord

FORMAT_VERSION = 3


@dataclass(frozen=True)
class Manifest:
    name: str
    build_tag: str  # see ObjectNames
    algorithm: str
    options: dict[str, Any]  # as fitted, including the inferred ones
    inferred_options: list[str]  # the names of those that cfsql chose from the data
    seed: int
    statistics: DatasetStatistics
    id_types: dict[str, str]  # the SQL types of the IDs, for "user" and "item"
    excluded_items: list[str]
    cold_start: list[str]  # the entity types whose attributes substitute for missing ratings
    trained_at: str
    batch_fingerprints: list[str] = field(default_factory=list)  # of the input read so far
    read_config: dict[str, Any] = field(default_factory=dict)  # how `update` reads a source
    input_digests: list[str] = field(default_factory=list)  # of paths that --output never replaces
    # Format 1 has none of the following.
    format_version: int = FORMAT_VERSION
    has_events: bool = False  # a table of them; if not, each rating is one event
    event_options: dict[str, Any] = field(default_factory=dict)  # as the caller passed them
    event_weights: dict[str, float] = field(default_factory=dict)  # as used, by event type
    learned: dict[str, Any] = field(default_factory=dict)  # see Algorithm
    shortlist_size: int = 0  # the number of items stored for each user
    shortlist_option: int | None = None  # as the caller passed it
    erasures: ErasureRecord = field(default_factory=ErasureRecord.create_empty)
    totals_through: str | None = None  # events up to then are derived from format 1's totals
    version: int = 0  # 0 until the model is published
    keep: int | None = None  # the number of earlier versions to retain
    guard_score: float | None = None  # the baseline for the guard of the next version
    # Format 2 does not have the following.
    event_types: dict[str, Any] = field(default_factory=dict)  # the meaning of each one

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        """Parse the output of `to_json`. A key with a default may be absent in an older format."""
        return cls(
            name=document["name"],
            build_tag=document["build"],
            algorithm=document["algorithm"],
            options=document["options"],
            inferred_options=document["chosen"],
            seed=document["seed"],
            statistics=DatasetStatistics.from_json(document["summary"]),
            id_types=document["id_types"],
            excluded_items=document["excluded_items"],
            cold_start=document["cold_start"],
            trained_at=document["trained_at"],
            batch_fingerprints=document.get("batches", []),
            read_config=document.get("reading", {}),
            input_digests=document.get("input_digests", []),
            format_version=document.get("format_version", 1),
            has_events=document.get("has_events", False),
            event_options=document.get("event_options", {}),
            event_weights=document.get("event_weights", {}),
            learned=document.get("learned", {}),
            shortlist_size=document.get("shortlist", 0),
            shortlist_option=document.get("shortlist_option"),
            erasures=ErasureRecord.from_json(document.get("erasures")),
            totals_through=document.get("totals_through"),
            version=document.get("version", 1),
            keep=document.get("keep"),
            guard_score=document.get("guard_score"),
            event_types=document.get("event_types", {}),
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "build": self.build_tag,
            "algorithm": self.algorithm,
            "options": self.options,
            "chosen": self.inferred_options,
            "seed": self.seed,
            "summary": self.statistics.to_json(),
            "id_types": self.id_types,
            "excluded_items": self.excluded_items,
            "cold_start": self.cold_start,
            "trained_at": self.trained_at,
            "batches": self.batch_fingerprints,
            "reading": self.read_config,
            "input_digests": self.input_digests,
            "format_version": self.format_version,
            "has_events": self.has_events,
            "event_options": self.event_options,
            "event_weights": self.event_weights,
            "learned": self.learned,
            "shortlist": self.shortlist_size,
            "shortlist_option": self.shortlist_option,
            "erasures": self.erasures.to_json(),
            "totals_through": self.totals_through,
            "version": self.version,
            "keep": self.keep,
            "guard_score": self.guard_score,
            "event_types": self.event_types,
        }

    @property
    def object_names(self) -> ObjectNames:
        return ObjectNames(self.name, self.build_tag)

    def restore_algorithm(self) -> Algorithm:
        """Return the algorithm with its fitted options and learned values."""
        return restore_algorithm(self.algorithm, self.options, self.learned)

    def format_algorithm(self) -> str:
        """Return the algorithm's name and options as one line."""
        options = [
            f"{name} {value:.3g}" if isinstance(value, float) else f"{name} {value}"
            for name, value in self.options.items()
        ]
        return ", ".join([self.algorithm, *options]).replace("_", "-")

    def build_info(self) -> dict[str, object]:
        """Return the keys and values of the model's `info` view."""
        statistics, diagnostics = self.statistics, self.restore_algorithm().get_diagnostics()
        scale = f"{statistics.lowest_rating:g} to {statistics.highest_rating:g}"
        return {
            "format_version": self.format_version,
            "name": self.name,
            "algorithm": self.algorithm,
            "options": json.dumps(self.options),
            "chosen_from_data": ", ".join(self.inferred_options) or None,
            **{key: value and json.dumps(value) for key, value in diagnostics.items()},
            "popular_half_life": statistics.popular_half_life or None,
            "seed": self.seed,
            "feedback": statistics.feedback,
            "scale": scale if statistics.is_explicit else None,
            "event_weights": json.dumps(self.event_weights) if self.event_weights else None,
            "users": statistics.public_user_count,
            "items": statistics.item_count,
            "ratings": statistics.rating_count,
            "shortlist": self.shortlist_size,
            "excluded_items": ", ".join(self.excluded_items) or None,
            "trained_at": self.trained_at,
            "data_through": statistics.data_through,
            "version": self.version,
            "build": self.build_tag,
        }

    def write(self, con: Connection) -> None:
        """Create or replace the model's internal tables `info` and `manifest`."""
        info = self.build_info()
        values = [None if value is None else str(value) for value in info.values()]
        queries = {
            "info": render_sql("models/info.sql", keys=list(info), values=values),
            "manifest": f"SELECT {format_literal(json.dumps(self.to_json()))} AS json",
        }
        for name, query in queries.items():
            table = self.object_names.get_internal_name(name)
            con.execute(f"CREATE OR REPLACE TABLE {table} AS {query}")


def read_manifest(
    con: Connection, alias: str, label: str, build_tag: str | None = None
) -> Manifest:
    """Return the manifest in the database or schema `alias`, or that of its version `build_tag`.

    Raise duckdb.Error or KeyError if `alias` has no model. `label` names the model in messages.
    """
    info_table = (
        ObjectNames(alias, build_tag).get_internal_name("info")
        if build_tag
        else quote_identifier(alias, "info")
    )
    info = dict(con.sql(f"SELECT key, value FROM {info_table}").fetchall())
    if (format_version := int(info["format_version"])) > FORMAT_VERSION:
        raise CfsqlError(
            f"{label} is a model of format {format_version}, and this cfsql reads up to"
            f" format {FORMAT_VERSION}.\nUpgrade cfsql."
        )
    manifest_table = ObjectNames(alias, info["build"]).get_internal_name("manifest")
    ((text,),) = con.sql(f"SELECT json FROM {manifest_table}").fetchall()
    document = json.loads(text)
    manifest = Manifest.from_json(document)
    unknown_keys = document.keys() - manifest.to_json().keys()
    unknown_keys |= document["summary"].keys() - manifest.statistics.to_json().keys()
    if unknown_keys:
        raise CfsqlError(
            f"{label} has manifest keys that this cfsql does not know:"
            f" {', '.join(sorted(unknown_keys))}.\nUpgrade cfsql to the release that wrote it."
        )
    if format_version == 1:
        return replace(manifest, totals_through=manifest.statistics.data_through)
    return manifest
