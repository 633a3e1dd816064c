"""Replaces the model at a location: with a new one, a copy of another, or a previous version."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from cfsql.client.access import open_for_replacement
from cfsql.client.model import Model
from cfsql.db.connection import Connection, RuntimeOptions
from cfsql.db.progress import log
from cfsql.db.templates import ObjectNames
from cfsql.db.workspace import Workspace, open_workspace
from cfsql.errors import format_option
from cfsql.manifest import Manifest
from cfsql.models import claim_location
from cfsql.models.catalog import copy_tables
from cfsql.models.location import PREVIOUS_ALIAS, Location
from cfsql.options import reject_unknown_options
from cfsql.sources.erasure import ErasureRecord
from cfsql.training.config import PublishOptions
from cfsql.training.interactions import InteractionMetadata
from cfsql.training.revision import Revision, synchronize_versions
lazy from cfsql.training.guard import validate_model

_SHRINKAGE_WARNING_RATIO = 0.5  # a loss of half the ratings suggests a truncated source


def publish_model(
    workspace: Workspace,
    location: Location,
    manifest: Manifest,
    interactions: InteractionMetadata,
    options: PublishOptions,
    previous: Manifest | None = None,
) -> None:
    """Replace the model at `location` with the one that `manifest` describes.

    The model must be complete, since the guard trains other models in `workspace`. If it is derived
    from a `previous` model, publishing fails unless that one is still at `location`.
    """
    old, base_tag = (previous, previous.build_tag) if previous else (location.read_manifest(), None)
    score = validate_model(workspace, location, manifest, interactions) if options.guard else None
    with enforce_erasures(workspace, location, old, manifest.erasures):
        location.publish(
            workspace, replace(manifest, guard_score=score, keep=options.keep), base_tag
        )
    new_count, old_count = manifest.statistics.rating_count, old and old.statistics.rating_count
    if old_count and new_count <= _SHRINKAGE_WARNING_RATIO * old_count:
        log.warning(
            f"The new model is far smaller than the one that it replaced: {new_count:,} pairs of"
            f" user and item, against {old_count:,}. {format_option('keep')} allows a rollback, and"
            f" {format_option('guard', True)} checks the size before publishing."
        )


@contextmanager
def enforce_erasures(
    workspace: Workspace, location: Location, old: Manifest | None, record: ErasureRecord
) -> Iterator[None]:
    """Wrap the replacement of `old` by a model with `record`, then erase from retained versions."""
    has_new_erasures = old is not None and not old.erasures.includes(record)
    with location.scrub_on_exit() if has_new_erasures else nullcontext():
        yield
        # Without a seed, each version is refitted with the one that it was trained with.
        synchronize_versions(location, record, vars(workspace.runtime_options) | {"seed": None})


def rollback(model: Model | str | Path, *, con: Connection | None = None, **options: Any) -> int:
    """Replace a model with its latest retained version, atomically.

    The current model's erasures apply to that version too.

    Args:
        model: A `Model`, a model file or, with `con`, a schema's name.
        con: The connection that has the schema.
        **options: The runtime flags of `cfsql rollback`, such as `threads`.

    Returns:
        The number of the restored version.

    Raises:
        CfsqlError: An option is invalid, `model` is not a model, or it retains no version.
    """
    reject_unknown_options(options, RuntimeOptions)
    with open_for_replacement(model, con) as location:
        synchronize_versions(location, location.read_erasures(), options)
        restored = location.roll_back()
    version = restored.version
    log.info("%s is version %d again, trained at %s.", restored.name, version, restored.trained_at)
    return version


def save_model(con: Connection, manifest: Manifest, path: Path, name: str | None) -> None:
    """Write the model that `manifest` describes on `con` to the file `path`.

    The erasures of the model that it replaces apply to it, and its own apply to the kept versions.
    Either can require a refit.
    """
    location = claim_location(None, name, path)
    record = location.read_erasures()
    with (
        open_workspace(RuntimeOptions(seed=manifest.seed)) as workspace,
        location.stage_model(workspace),
    ):
        if manifest.erasures.includes(record):
            copy_tables(manifest, con, workspace.con, location.name)
        else:
            workspace.con.execute(f"ATTACH ':memory:' AS {PREVIOUS_ALIAS}")
            copy_tables(manifest, con, workspace.con, PREVIOUS_ALIAS)
            revision = Revision(workspace, location, manifest, ObjectNames(location.name))
            manifest = revision.apply_erasures(record).build_erased_model()
        location.publish(workspace, replace(manifest, name=location.name, version=0, keep=None))
    synchronize_versions(location, manifest.erasures, {})
