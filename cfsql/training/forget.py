"""`forget`: erases users from a model or a store, or revokes their erasure."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from cfsql.client.access import open_for_replacement
from cfsql.client.ids import list_id_texts
from cfsql.client.model import Model
from cfsql.db.connection import Connection, RuntimeOptions
from cfsql.db.progress import log
from cfsql.errors import CfsqlError, format_option
from cfsql.models.location import Location
from cfsql.options import reject_unknown_options
from cfsql.sources.erasure import (
    ErasureRequest,
    build_invalid_id_error,
    find_erasures,
    find_invalid_ids,
)
from cfsql.sources.table import format_excerpt
from cfsql.store.erasure import erase_from_store, revoke_in_store
from cfsql.training.revision import Revision, erase_from_versions, load_model, open_revision


def forget(
    target: Model | str | Path,
    users: Iterable[Any],
    *,
    con: Connection | None = None,
    revoke: bool = False,
    **options: Any,
) -> int:
    """Erase `users` from a model or a store.

    The erasure is recorded even for an absent user, and excludes their rows from later writes.
    A model and its retained versions are refitted without them and rewritten.

    Args:
        target: A `Model`, a model file, a store's directory or, with `con`, a schema's name.
        users: The IDs of the users.
        con: The connection that has the schema.
        revoke: Lift the erasures of `users` instead.
        **options: The runtime flags of `cfsql forget`, such as `threads`.

    Returns:
        How many of `users` were in `target` or, with `revoke`, had an erasure.

    Raises:
        CfsqlError: An option or an ID is invalid, no ratings would be left, or the erased rows
            cannot be removed from the disk.
    """
    reject_unknown_options(options, RuntimeOptions)
    if connection := target.con if isinstance(target, Model) else con:
        connection.complete()
    user_ids = list(dict.fromkeys(list_id_texts(users)))
    label = target.name if isinstance(target, Model) else str(target)
    if not isinstance(target, Model) and _is_store_path(target, con):
        directory, runtime_options = Path(target).expanduser(), RuntimeOptions.pop_from(options)
        if revoke:
            revoked_ids = revoke_in_store(directory, user_ids, runtime_options)
            return _report_revocation(label, user_ids, revoked_ids)
        return _report_erasure(label, *erase_from_store(directory, user_ids, runtime_options))
    with open_for_replacement(target, con) as location:
        if revoke:
            revoked_ids = _revoke_in_model(location, user_ids, options)
            return _report_revocation(label, user_ids, revoked_ids)
        return _report_erasure(label, *_erase_from_model(location, user_ids, options))


def _is_store_path(target: str | Path, con: Connection | None) -> bool:
    """Return True if `target` is a directory. With `con`, a string is a schema's name instead."""
    return (con is None or isinstance(target, Path)) and Path(target).expanduser().is_dir()


def _erase_from_model(
    location: Location, user_ids: list[str], options: dict[str, Any]
) -> tuple[ErasureRequest, set[str]]:
    """Replace the current model last, so that no version has the rows once it has the erasure."""
    *versions, current = location.list_copies()
    with (
        location.scrub_on_exit(warn_of_unreachable=True),
        open_revision(current, options) as revision,
    ):
        workspace, existing = revision.workspace, revision.manifest.erasures
        existing_ids = revision.select_user_ids()
        request = ErasureRequest.create(workspace, user_ids, existing, existing_ids)
        _validate_ids(revision, request, versions, options)
        present_ids = request.find_present(workspace, existing_ids)
        erased = revision.apply_erasures(request.record, request)
        if not workspace.con.sql(erased.select_events()).limit(1).fetchall():
            raise CfsqlError(
                f"No ratings would be left in {revision.manifest.name}. Delete the model instead."
            )
        present_ids |= erase_from_versions(versions, erased.manifest.erasures, options, request)
        erased.republish()
    return request, present_ids


def _validate_ids(
    revision: Revision, request: ErasureRequest, versions: list[Location], options: dict[str, Any]
) -> None:
    """Reject an ID that does not fit the model's type, unless it is in a version or the record."""
    workspace, manifest = revision.workspace, revision.manifest
    id_type = manifest.id_types["user"]
    if invalid_ids := find_invalid_ids(workspace, request.keys, id_type):
        invalid_ids -= set(find_erasures(workspace, manifest.erasures, [*invalid_ids]).values())
    for version in versions:
        if invalid_ids:
            with load_model(version, RuntimeOptions.pop_from(dict(options))) as retained:
                invalid_ids -= request.find_present(retained.workspace, retained.select_user_ids())
    if invalid_ids:
        raise build_invalid_id_error(invalid_ids, manifest.name, id_type)


def _revoke_in_model(location: Location, user_ids: list[str], options: dict[str, Any]) -> set[str]:
    """Replace the current model last, so that until then a rollback applies its erasure again."""
    *versions, current = location.list_copies()
    revoked_ids: set[str] = set()
    for copy in (*versions, current):
        with open_revision(copy, options) as revision:
            manifest = revision.manifest
            if revoked := find_erasures(revision.workspace, manifest.erasures, user_ids):
                manifest = replace(manifest, erasures=manifest.erasures.revoke(revoked))
                replace(revision, manifest=manifest).republish()
                revoked_ids.update(revoked.values())
    return revoked_ids


def _report_erasure(label: str, request: ErasureRequest, present_ids: set[str]) -> int:
    present_count = request.count_users(present_ids)
    requested_count = request.count_users(request.keys)
    log.info("Erased %d of the %d users named from %s.", present_count, requested_count, label)
    if absent_ids := request.keys.keys() - present_ids:
        log.warning(
            f"{label} holds no user {_format_ids(absent_ids)}. The erasure is recorded, and"
            f" applies to rows that arrive later; {format_option('revoke', True)} lifts it."
        )
    return present_count


def _report_revocation(label: str, user_ids: list[str], revoked_ids: set[str]) -> int:
    log.info("Revoked the erasure of %d user(s) in %s.", len(revoked_ids), label)
    if other_ids := set(user_ids) - revoked_ids:
        log.warning("%s records no erasure of %s.", label, _format_ids(other_ids))
    return len(revoked_ids)


def _format_ids(user_ids: set[str]) -> str:
    return ", ".join(repr(format_excerpt(user_id)) for user_id in sorted(user_ids))
