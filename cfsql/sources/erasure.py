"""The record of erased users that a model or a store holds, and its application to rows.

Every user ID that enters or stays in a model or a store passes through an `ErasureFilter`.
"""

import json
import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

from cfsql.db.progress import log
from cfsql.db.templates import Sql, TableName, render_sql
from cfsql.errors import CfsqlError, format_option
lazy from cfsql.db.workspace import Workspace
lazy from cfsql.sources.ids import find_uncastable_ids
lazy from cfsql.sources.table import format_excerpt, generate_unique_name


class ErasureKey(NamedTuple):
    """Identifies a user without the ID (see sql/sources/erasure/matches.sql)."""

    salt: str
    digest: str  # SHA-256 of the salt and the ID's text
    verbatim: bool  # the text is not normalized, because '7' and '7.0' were different users


@dataclass(frozen=True)
class ErasureRecord:
    """Maps each key to the UTC time of its erasure, or to None if the erasure was revoked.

    A revoked key stays, because batches that are known by fingerprint may lack that user's rows.
    """

    entries: dict[ErasureKey, str | None]

    @classmethod
    def create_empty(cls) -> Self:
        return cls({})

    @classmethod
    def from_json(cls, document: Any) -> Self:
        """Parse the output of `to_json`, or format 2's object with one salt."""
        if document and isinstance(document, dict):
            salt, times = document["salt"], document["times"]
            document = [(salt, digest, False, time) for digest, time in times.items()]
        rows = document or ()
        return cls({ErasureKey(salt, digest, verbatim): at for salt, digest, verbatim, at in rows})

    def to_json(self) -> list[list[Any]]:
        return [[key.salt, key.digest, key.verbatim, at] for key, at in self.entries.items()]

    @property
    def has_erasures(self) -> bool:
        return any(self.entries.values())

    @property
    def has_revocations(self) -> bool:
        return None in self.entries.values()

    def merge(self, *others: ErasureRecord) -> Self:
        """Return the union. For a shared key, the later erasure wins, and beats a revocation."""
        entries = dict(self.entries)
        for other in others:
            for key, erased_at in other.entries.items():
                entries[key] = max(entries.get(key) or "", erased_at or "") or None
        return type(self)(entries)

    def includes(self, other: ErasureRecord) -> bool:
        """Return True if this record excludes every row that `other` excludes."""
        return all(
            (self.entries.get(key) or "") >= (erased_at or "")
            for key, erased_at in other.entries.items()
        )

    def revoke(self, keys: Collection[ErasureKey]) -> Self:
        return type(self)({key: None if key in keys else at for key, at in self.entries.items()})


# A timestamp without a zone is read as UTC, so it can be most of a day later than the event was.
TIME_ZONE_MARGIN_HOURS = 24


@dataclass(frozen=True)
class ErasureFilter:
    """Builds queries that exclude the users in `table` (see sql/sources/erasure/filter.sql)."""

    table: TableName

    @classmethod
    def create(cls, workspace: Workspace, record: ErasureRecord, rows: str) -> Self:
        """Find the erased users among the `user_id` values of `rows`, a table or a query."""
        table = workspace.create_table(
            generate_unique_name(),
            "sources/erasure/filter.sql#erased_users",
            tables={"matches": render_matches(record, rows)},
            margin_hours=TIME_ZONE_MARGIN_HOURS,
        )
        return cls(table)

    def select_events(self, events: str, *, erased: bool = False) -> Sql:
        """Return a query for the events that remain or, with `erased`, for the others."""
        tables = {"candidate_events": events, "erased_users": self.table}
        return render_sql("sources/erasure/filter.sql#events", tables=tables, erased=erased)

    def select_attributes(self, attributes: str, *, erased: bool = False) -> Sql:
        """Return a query for the attribute rows that remain or, with `erased`, for the others."""
        tables = {"candidate_rows": attributes, "erased_users": self.table}
        return render_sql("sources/erasure/filter.sql#attributes", tables=tables, erased=erased)


@dataclass(frozen=True)
class ErasureRequest:
    """The users that one call of `forget` names."""

    keys: dict[str, ErasureKey]  # by the caller's text of the ID
    erased_at: str

    @classmethod
    def create(
        cls, workspace: Workspace, user_ids: list[str], existing: ErasureRecord, rows: str
    ) -> Self:
        """Hash `user_ids` for a target with the record `existing` and the `user_id`s of `rows`."""
        salt = next((key.salt for key in existing.entries), os.urandom(8).hex())
        tables = {"requested": _render_ids(user_ids), "user_rows": rows}
        digests = workspace.build_relation(
            "sources/erasure/requested_keys.sql", tables=tables, salt=salt
        ).fetchall()
        keys = {text: ErasureKey(salt, digest, verbatim) for text, digest, verbatim in digests}
        return cls(keys, datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S.%f"))

    @property
    def record(self) -> ErasureRecord:
        """The entries to store."""
        return ErasureRecord(dict.fromkeys(self.keys.values(), self.erased_at))

    @property
    def unbounded_record(self) -> ErasureRecord:
        """The entries to apply now: existing events are removed even if dated in the future."""
        return ErasureRecord(dict.fromkeys(self.keys.values(), "infinity"))

    def find_present(self, workspace: Workspace, rows: str) -> set[str]:
        """Return the requested IDs that occur among the `user_id` values of `rows`."""
        matched = {key for _, key in _fetch_matches(workspace, self.record, rows)}
        return {text for text, key in self.keys.items() if key in matched}

    def count_users(self, user_ids: Iterable[str]) -> int:
        """Count requested IDs, with the forms of one ID, such as 7 and 7.0, as one."""
        return len({self.keys[text] for text in user_ids})


def warn_of_erased_events(label: str, row_count: int) -> None:
    if row_count:
        log.warning(
            f"{label}: left out {row_count:,} row(s) of erased users, not dated over"
            f" {TIME_ZONE_MARGIN_HOURS} hours after the erasure. To revoke an erasure, run forget"
            f" with {format_option('revoke', True)}."
        )


def render_matches(record: ErasureRecord, rows: str) -> Sql:
    """Return a query that pairs the `user_id` values of `rows` with their entries in `record`."""
    document = json.dumps(record.to_json())
    return render_sql("sources/erasure/matches.sql", tables={"user_rows": rows}, json=document)


def find_erasures(
    workspace: Workspace, record: ErasureRecord, user_ids: list[str]
) -> dict[ErasureKey, str]:
    """Return the keys of `record` that erase any of `user_ids`, each with its ID."""
    matches = _fetch_matches(workspace, record, _render_ids(user_ids))
    return {key: user_id for user_id, key in matches if record.entries[key]}


def find_invalid_ids(workspace: Workspace, user_ids: Collection[str], id_type: str) -> set[str]:
    """Return the IDs that are not values of the SQL type `id_type`."""
    texts = f"SELECT user_id AS text FROM ({_render_ids(list(user_ids))})"
    return {text for (text,) in find_uncastable_ids(workspace, texts, id_type).fetchall()}


def build_invalid_id_error(invalid_ids: Collection[str], label: str, id_type: str) -> CfsqlError:
    return CfsqlError(
        f"{format_excerpt(min(invalid_ids))!r} cannot be a user of {label}, whose user IDs are"
        f" {id_type}, so no user was erased.\nPass each ID separately, not joined in one string."
    )


def _render_ids(user_ids: list[str]) -> Sql:
    return render_sql("sources/erasure/user_ids.sql#requested", json=json.dumps(user_ids))


def _fetch_matches(
    workspace: Workspace, record: ErasureRecord, rows: str
) -> list[tuple[str, ErasureKey]]:
    matches = workspace.con.sql(render_matches(record, rows))
    selected = matches.select("CAST(user_id AS VARCHAR), salt, digest, verbatim")
    return [(user_id, ErasureKey(*key)) for user_id, *key in selected.fetchall()]
