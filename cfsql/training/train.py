"""`train`, and the driver that it shares with `tune` and with training on Spark."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

from cfsql.algorithms.base import Algorithm
from cfsql.algorithms.content import validate_content_profiles
from cfsql.client.access import open_location
from cfsql.client.model import Model
from cfsql.db.connection import Connection
from cfsql.db.templates import ASSET_DIRECTORY, ObjectNames
from cfsql.db.workspace import Workspace, open_workspace
from cfsql.errors import CfsqlError, format_option, import_extra
from cfsql.models import claim_location
from cfsql.models.location import Location
from cfsql.sources import StagedSource
from cfsql.spark import SparkOptions
from cfsql.training.config import PublishOptions, TrainingConfig
from cfsql.training.dataset import build_dataset, report_dataset
from cfsql.training.fitting import FitResult, Provenance, finalize_model, fit_algorithm
from cfsql.training.interactions import InteractionMetadata, Sources, stage_sources
from cfsql.training.publish import publish_model
lazy from cfsql.training.spark import SparkJob


@dataclass(frozen=True)
class TrainingRun:
    """Builds one new model of `sources`, and publishes it at `location`."""

    sources: Sources
    config: TrainingConfig
    publish_options: PublishOptions
    location: Location

    @contextmanager
    def open_workspace(self) -> Iterator[Workspace]:
        """Yield a workspace with an empty database for the model, which only `publish` retains."""
        with (
            open_workspace(self.config.runtime_options) as workspace,
            self.location.stage_model(workspace),
        ):
            yield workspace

    def fit(
        self,
        workspace: Workspace,
        staged: StagedSource,
        interactions: InteractionMetadata,
        algorithm: Algorithm,
    ) -> FitResult:
        """Index `interactions`, and fit `algorithm` to them on this machine."""
        object_names = ObjectNames(self.location.name)
        context, repeat_count = build_dataset(
            workspace, object_names, interactions, algorithm.half_life
        )
        report_dataset(context, staged, interactions, repeat_count)
        return fit_algorithm(context, interactions, algorithm)

    def publish(self, staged: StagedSource, result: FitResult) -> None:
        """Finalize the model of `result`, and replace any model at `location` with it."""
        context, interactions = result.context, result.interactions
        read_config = {"columns": staged.column_summary}
        read_config |= interactions.build_read_config(staged.detected_format)
        provenance = Provenance(
            list(staged.batch_fingerprints), staged.erasures, read_config, self.sources.hash_paths()
        )
        manifest = finalize_model(result, self.config.shortlist, provenance)
        validate_content_profiles(context, result.fitted)
        publish_model(
            context.workspace, self.location, manifest, interactions, self.publish_options
        )

    def open_model(self) -> Model:
        return open_location(self.location, self.config.runtime_options)


@overload
def train(
    con: Connection | None,
    source: Any,
    name: str | None = None,
    *,
    output_parquet: None = None,
    **options: Any,
) -> Model: ...
@overload
def train(
    con: Connection | None,
    source: Any,
    name: str | None = None,
    *,
    output_parquet: str | Path,
    **options: Any,
) -> None: ...
def train(
    con: Connection | None,
    source: Any,
    name: str | None = None,
    *,
    path: str | Path | None = None,
    items: Any = None,
    users: Any = None,
    spark: Any = None,
    output_parquet: str | Path | None = None,
    **options: Any,
) -> Model | None:
    """Train a model into the schema `name` of `con`, or into the file `path`.

    Args:
        con: The connection that has the schema, and any source tables. With `path`, it may be None.
        source: The ratings or events: a file, a glob, a store, a relation, an Arrow table or a data
            frame; with `con`, also a table, a view or a SELECT.
        name: The model's name. Default: the stem of `path`, or "model".
        path: The model file to write.
        items: A source of item attributes.
        users: A source of user attributes.
        spark: A SparkSession or a master URL. `source` is then Parquet, a Spark table or DataFrame.
        output_parquet: With `spark`, a directory that the executors write, in place of a model.
        **options: The flags of `cfsql train`, with underscores: `algorithm="item-knn"`.

    Returns:
        The model, or None with `output_parquet`. A file is opened on a new connection.

    Raises:
        GuardError: `guard=True` rejected the new model. The previous one is unchanged.
        CfsqlError: An option or a source is invalid, or the target cannot be replaced.
    """
    is_export = output_parquet is not None
    if is_export and (name or path):
        raise CfsqlError(
            f"output_parquet={str(output_parquet)!r} writes no model, so a name or a path has no"
            " effect.\nRemove one of them."
        )
    spark_options = SparkOptions.pop_from(options)
    publish_options = PublishOptions.pop_from(options)
    if is_export and options.get("algorithm") is None:
        options["algorithm"] = "als"  # auto is completed on the driver, so it needs a model
    config, sources = TrainingConfig.parse(options), Sources(source, items, users, con)
    spark_options.validate(config.algorithm, uses_spark=spark is not None, is_export=is_export)
    job = None
    if spark is not None:
        _validate_spark_run(publish_options, is_export=is_export)
        import_extra("pyspark", "spark")
        job = SparkJob(spark, spark_options, config, sources)
        if output_parquet is not None:
            job.export(output_parquet)
            return None

    location = claim_location(con, name, path)
    run = TrainingRun(sources, config, publish_options, location)
    with run.open_workspace() as workspace:
        erasures = location.read_erasures()
        if job:
            staged, result = job.fit_model(workspace, ObjectNames(location.name), erasures)
        else:
            staged, interactions = stage_sources(workspace, sources, config, erasures)
            result = run.fit(workspace, staged, interactions, config.algorithm)
        run.publish(staged, result)
    return run.open_model()


def _validate_spark_run(options: PublishOptions, *, is_export: bool) -> None:
    remedy = "so it cannot be used in this run on Spark. Omit it."
    if options.guard:
        raise CfsqlError(f"{format_option('guard', True)} validates on one machine, {remedy}")
    if is_export and options.keep:
        raise CfsqlError(f"{format_option('keep')} is for a model, {remedy}")


def demo(folder: str | Path = "cfsql-demo", **options: Any) -> Model:
    """Train on the bundled sample: well-known films, and simulated ratings.

    Args:
        folder: The directory in which to write movies.duckdb. It is created if necessary.
        **options: As for `train`.

    Returns:
        The model, on a new connection.

    Raises:
        CfsqlError: An option is invalid, or the file cannot be replaced.
    """
    Path(folder).mkdir(parents=True, exist_ok=True)
    path, sample = Path(folder, "movies.duckdb"), ASSET_DIRECTORY / "data"
    return train(None, sample / "ratings.csv", path=path, items=sample / "films.csv", **options)
