"""The steps of training that run on a Spark cluster, for a model or for a Parquet export."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from cfsql.algorithms.base import Algorithm, DriverFinisher, TrainingContext
from cfsql.algorithms.factors.fitter import Fitter, create_fitter
from cfsql.algorithms.statistics import DatasetStatistics
from cfsql.db.templates import ObjectNames, TableName, render_sql
from cfsql.db.workspace import Workspace, open_workspace
from cfsql.errors import CfsqlError, format_option
from cfsql.sources import StagedSource
from cfsql.sources.erasure import ErasureRecord
from cfsql.spark import Factorization, SparkOptions
from cfsql.spark.cluster import Cluster, compute_sample_fraction, open_cluster, open_session
from cfsql.spark.export import export_parquet
from cfsql.spark.filesystem import HadoopPath, convert_to_url
from cfsql.spark.fitter import SparkFitter
from cfsql.spark.source import open_source
from cfsql.spark.staging import drop_duplicate_events, drop_erased_events, stage_source
from cfsql.training.config import TrainingConfig
from cfsql.training.dataset import (
    add_attributes,
    attach_temporary_model,
    enable_subsets,
    exclude_items,
    index_ratings,
    needs_events,
    report_dataset,
)
from cfsql.training.fitting import FitResult, build_manifest
from cfsql.training.interactions import (
    InteractionMetadata,
    Sources,
    create_interactions_view,
    stage_attribute_sources,
    stage_interactions,
)

_DEFAULT_EXPORT_SIZE = 10
_SAMPLE_FACTOR_COUNT = 64  # sizes the sample fitter's memory; the search then sets the factors


@dataclass(frozen=True)
class SparkJob:
    """The cluster reads `sources.ratings`, and the driver reads the attributes."""

    spark: Any  # a SparkSession or a master URL
    options: SparkOptions
    config: TrainingConfig
    sources: Sources

    def fit_model(
        self, workspace: Workspace, object_names: ObjectNames, erasures: ErasureRecord
    ) -> tuple[StagedSource, FitResult]:
        """Fit on the cluster, and download the model's tables into `workspace`."""
        with self._open_cluster(workspace) as cluster:
            staged, interactions, context = self.build_dataset(cluster, object_names, erasures)
            fitted = self.fit_algorithm(cluster, context, interactions)
            cluster.download_model()
            events = _download_events(cluster, context, staged.events)
        context = add_attributes(replace(context, engine=workspace), interactions)
        if isinstance(fitted, DriverFinisher):
            fitted = _finish_on_driver(context, interactions, fitted, events)
        return staged, FitResult(context, interactions, self.config.algorithm, fitted, bool(events))

    def export(self, directory: str | Path) -> None:
        """Fit on the cluster, and have the executors write the results to `directory`."""
        with (
            open_workspace(self.config.runtime_options) as workspace,
            self._open_cluster(workspace) as cluster,
        ):
            target = HadoopPath(cluster.session, convert_to_url(directory))
            if not target.is_missing_or_empty():
                raise CfsqlError(
                    f"{directory} is not empty. Set {format_option('output_parquet')} to a new or"
                    " empty directory."
                )
            object_names = attach_temporary_model(workspace, "cfsql_export")
            with target.write_atomically() as output:
                _, interactions, context = self.build_dataset(cluster, object_names)
                fitted = self.fit_algorithm(cluster, context, interactions)
                result = FitResult(context, interactions, self.config.algorithm, fitted)
                size = self.options.top_n or _DEFAULT_EXPORT_SIZE
                export_parquet(cluster, build_manifest(result), size, output)

    def build_dataset(
        self, cluster: Cluster, object_names: ObjectNames, erasures: ErasureRecord | None = None
    ) -> tuple[StagedSource, InteractionMetadata, TrainingContext]:
        """Stage the sources, and index the ratings on the cluster."""
        config, read_options = self.config, self.config.read_options
        self.sources.validate_item_time_col(config.item_time_col)
        source = open_source(cluster, self.sources.ratings, read_options)
        staged = stage_source(cluster, source, read_options)
        record = source.erasures.merge(erasures) if erasures else source.erasures
        staged = drop_duplicate_events(cluster, source, drop_erased_events(cluster, staged, record))
        id_tables = self._download_ids(cluster, staged)
        attributes = stage_attribute_sources(
            cluster.driver,
            self.sources,
            staged.id_types,
            staged.erasures,
            read_options,
            id_tables,
            config.item_time_col,
        )
        interactions = stage_interactions(cluster, staged, config, attributes)
        for entity_type, table in attributes.tables.items():
            cluster.create_table_as(table, f"SELECT {entity_type}_id FROM {table}")
        context, repeat_count = index_ratings(
            cluster, object_names, interactions, config.algorithm.half_life
        )
        report_dataset(
            context, staged, _download_excluded(cluster, context, interactions), repeat_count
        )
        return staged, interactions, context

    def fit_algorithm(
        self, cluster: Cluster, context: TrainingContext, interactions: InteractionMetadata
    ) -> Algorithm:
        algorithm = self.config.algorithm
        scope = replace(context, owner=algorithm.name)
        if not isinstance(algorithm, Factorization):
            return algorithm.fit(scope)
        open_sample = partial(
            open_sample_fitter, cluster, context.statistics, interactions, algorithm.half_life
        )
        with ExitStack() as cleanup:
            fitter = SparkFitter(scope, cluster, open_sample, self.options, cleanup)
            return algorithm.fit_with(fitter)

    @contextmanager
    def _open_cluster(self, workspace: Workspace) -> Iterator[Cluster]:
        with (
            open_session(self.spark, workspace.memory_bytes) as session,
            open_cluster(workspace, session, self.options.spark_scratch) as cluster,
        ):
            yield cluster

    def _download_ids(self, cluster: Cluster, staged: StagedSource) -> list[str]:
        """Return a driver-side scan of the distinct IDs, to match attribute files against."""
        if self.sources.items is None and self.sources.users is None:
            return []
        events = cluster.session.table(staged.events)
        ids = events.select("item_id").distinct()
        if self.sources.users is not None:
            ids = ids.unionByName(events.select("user_id").distinct(), allowMissingColumns=True)
        cluster.write_table("event_ids", ids)
        return [cluster.download_table("event_ids")]


@contextmanager
def open_sample_fitter(
    cluster: Cluster,
    statistics: DatasetStatistics,
    interactions: InteractionMetadata,
    half_life: float | None,
) -> Iterator[Fitter]:
    """Yield a local fitter of a seeded sample of users, on which to choose the unset options."""
    driver, fraction = cluster.driver, compute_sample_fraction(statistics.rating_count)
    sample = cluster.create_table(
        "sample", "spark/downloads.sql#rating_sample", fraction=fraction, seed=driver.seed
    )
    # IDs that only have attributes count as users and items, of which the search takes fractions.
    attribute_tables = interactions.attribute_tables if fraction == 1 else {}
    with open_workspace(driver.runtime_options) as workspace:
        workspace.con.execute(f"CREATE VIEW {sample} AS FROM {cluster.download_table(sample)}")
        for entity_type, table in attribute_tables.items():
            ids = driver.con.table(table).select(f"{entity_type}_id")
            workspace.con.register(table, ids.to_arrow_table())
        sampled = replace(
            interactions,
            table=sample,
            attribute_tables=attribute_tables,
            item_times=None,  # the driver's table is not in this workspace
            popular_half_life=statistics.popular_half_life,
        )
        context, _ = index_ratings(workspace, attach_temporary_model(workspace), sampled, half_life)
        with create_fitter(context, _SAMPLE_FACTOR_COUNT) as fitter:
            yield fitter


def _download_excluded(
    cluster: Cluster, context: TrainingContext, interactions: InteractionMetadata
) -> InteractionMetadata:
    """Return `interactions` with a driver-side `table` of the excluded item IDs that occur."""
    if not interactions.excluded_items:
        return interactions
    tables, excluded = {"interactions": interactions.table}, interactions.excluded_items
    query = context.renderer.render(
        "spark/downloads.sql#excluded_ids", tables=tables, excluded=excluded
    )
    cluster.write_table("excluded_ids", cluster.build_frame(query))
    return replace(interactions, table=TableName(cluster.download_table("excluded_ids")))


def _download_events(cluster: Cluster, context: TrainingContext, events: str) -> TableName | None:
    """Store `events` in the model if it needs them, and return the driver's view of them."""
    if not needs_events(context, events):
        return None
    cluster.write_table("all_events", cluster.session.table(events))
    tables = {"downloaded": f"FROM {cluster.download_table('all_events')}"}
    numbered = render_sql("spark/downloads.sql#numbered_events", tables=tables)
    return cluster.driver.persist_table(
        "events", context.object_names.get_internal_name("events"), numbered
    )


def _finish_on_driver(
    context: TrainingContext,
    interactions: InteractionMetadata,
    fitted: Algorithm,
    events: TableName | None,
) -> Algorithm:
    """Recreate the interactions on the driver, from `events` or the ratings, and end the fit."""
    workspace, explicit = context.workspace, context.statistics.is_explicit
    events = events or workspace.create_view(
        "events", "training/ratings/single_events.sql", object_names=context.object_names
    )
    options, event_types = interactions.event_options, interactions.event_types
    table, _ = create_interactions_view(
        workspace, "interactions", events, options, event_types, explicit=explicit
    )
    exclude_items(workspace, context.object_names, replace(interactions, table=table))
    assert isinstance(fitted, DriverFinisher)
    with enable_subsets(context, fitted.half_life).open_scope(fitted) as scope:
        return fitted.finish_on_driver(scope)
