"""The `Fitter` of a cluster: the counterpart of cfsql.algorithms.factors.fitter.LocalFitter."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow
from pyspark.sql import DataFrame, functions

from cfsql.algorithms.base import TrainingContext
from cfsql.algorithms.factors.alternation import build_schedule
from cfsql.algorithms.factors.fitter import Fitter
from cfsql.algorithms.factors.objectives import (
    ITEMS,
    USERS,
    MatrixSize,
    Objective,
    RankingHyperparameters,
    RankingObjective,
    RatingObjective,
)
from cfsql.algorithms.factors.solver import Floats
from cfsql.algorithms.factors.transfer import build_vector_table, quantize_vectors, render_positions
from cfsql.db.progress import log, track_progress
from cfsql.db.templates import ENTITY_TYPES
from cfsql.spark import SparkOptions
from cfsql.spark.cluster import Cluster, compute_sample_fraction, register_view
from cfsql.spark.messages import unpack_rows
from cfsql.spark.plans import PLANS, Plan, choose_default_plan
from cfsql.spark.shards import FactorBlock

Transform = Callable[[Floats], Floats]


@dataclass(frozen=True)
class SparkFitter:
    """Fits vectors on the cluster, and searches for options on the driver, on a sample."""

    context: TrainingContext
    cluster: Cluster
    open_sample_fitter: Callable[[], AbstractContextManager[Fitter]]
    options: SparkOptions
    cleanup: ExitStack  # closes the sample fitter, and any plan that an error leaves open

    @cached_property
    def matrix_size(self) -> MatrixSize:
        return MatrixSize.read(self.cluster)

    @cached_property
    def _sample_fitter(self) -> Fitter:
        return self.cleanup.enter_context(self.open_sample_fitter())

    def search_ranking(
        self, initial: RankingHyperparameters, fixed_options: set[str], half_life: float | None
    ) -> RankingHyperparameters:
        # The search limits `factors` by the size of its data, which a sample understates.
        if compute_sample_fraction(self.context.statistics.rating_count) < 1:
            fixed_options = fixed_options | {"factors"}
        return self._sample_fitter.search_ranking(initial, fixed_options, half_life)

    def search_rating(self, initial: RatingObjective) -> RatingObjective:
        return self._sample_fitter.search_rating(initial)

    def fit_ranking(
        self,
        objective: RankingObjective,
        options: RankingHyperparameters,
        half_life: float | None,
        iterations: int,
    ) -> None:
        query = self.context.renderer.render(
            "algorithms/factors/strengths.sql",
            damping=options.damping,
            recency=options.recency or None,
            half_life=half_life,
        )
        entries = self.cluster.build_frame(query)
        ((mean,),) = entries.agg(functions.avg("strength")).collect()
        scaled = (entries["strength"] / float(np.float32(mean or 1))).cast("float")
        with self._run_plan(objective, entries.withColumn("strength", scaled), iterations) as plan:
            fold_in = partial(objective.compute_fold_in, gram=plan.moments[ITEMS].gram)
            self._persist_ranking(plan, fold_in)

    def fit_rating(self, objective: RatingObjective, iterations: int) -> Plan:
        query = self.context.renderer.render("algorithms/factors/z_scores.sql")
        return self._run_plan(objective, self.cluster.build_frame(query), iterations)

    def persist_rating(
        self, objective: RatingObjective, plan: Plan, *, is_only_objective: bool
    ) -> None:
        with plan:
            self._persist_vectors("user_rating_factors", plan, USERS, np.copy)
            self._persist_vectors("item_rating_factors", plan, ITEMS, np.copy)
            if is_only_objective:
                self._persist_ranking(plan, objective.compute_fold_in)

    def _run_plan(self, objective: Objective, entries: DataFrame, iterations: int) -> Plan:
        """Run ALS on `entries`, and return the open plan that holds the vectors."""
        cluster, statistics, width = self.cluster, self.context.statistics, objective.width
        sizes = statistics.user_count, statistics.item_count
        name = self.options.plan or choose_default_plan(sum(sizes), width)
        block_count = self.options.blocks or cluster.round_up_task_count(
            statistics.rating_count / PLANS[name].compute_max_block_ratings(width)
        )
        noun = "block" if block_count == 1 else "blocks"
        log.info(f"Fitting on Spark by the plan {name}, in {block_count:,} {noun}.")
        plan = self.cleanup.enter_context(PLANS[name](cluster, objective, block_count, sizes))
        plan.load_ratings(entries, cluster.build_frame(render_positions("item")))
        for side, relaxation in track_progress(build_schedule(iterations), "Fitting factors"):
            plan.run_half_step(side, relaxation)
        return plan

    def _persist_ranking(self, plan: Plan, compute_fold_in: Transform) -> None:
        self._persist_vectors("user_factors", plan, USERS, quantize_vectors)
        self._persist_vectors("item_factors", plan, ITEMS, quantize_vectors)
        self._persist_vectors("fold_in", plan, ITEMS, compute_fold_in)

    def _persist_vectors(self, name: str, plan: Plan, side: int, transform: Transform) -> None:
        schema = f"{ENTITY_TYPES[side]}_idx INT, factors ARRAY<FLOAT>"
        rows = unpack_rows(plan.read_factor_blocks(side), partial(_build_rows, transform), schema)
        # Spark has no fixed-length arrays. `Cluster.download_model` restores the length.
        rows = rows.withMetadata("factors", {"width": plan.objective.width})
        self.context.persist_query(name, f"SELECT * FROM {register_view('vector_rows', rows)}")


def _build_rows(transform: Transform, factors: FactorBlock) -> pyarrow.Table:
    rows = build_vector_table(ENTITY_TYPES[factors.side], transform(factors.vectors))
    offsets, vectors = rows.columns
    columns = [factors.rows[offsets.to_numpy()], vectors.cast(pyarrow.list_(pyarrow.float32()))]
    return pyarrow.table(columns, rows.column_names)
