"""The four values of `plan`: ways to bring ratings and vectors together for a half-step of ALS.

All solve the same equations. A function that runs on the executors must not capture `self`,
which holds the session.
"""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, override

import numpy as np
import pyarrow
import pyspark
from pyspark.sql import DataFrame

from cfsql.algorithms.factors.alternation import format_divergence_message
from cfsql.algorithms.factors.objectives import ITEMS, USERS, Objective
from cfsql.algorithms.factors.solver import Floats
from cfsql.errors import CfsqlError
from cfsql.spark.cluster import Cluster
from cfsql.spark.filesystem import HadoopPath
from cfsql.spark.messages import (
    DRIVER,
    SCHEMA,
    Handler,
    Messages,
    cogroup_blocks,
    collect_messages,
    concatenate_columns,
    create_empty_messages,
    map_messages,
    partition_rows,
    read_contents,
    shuffle_by_block,
    unpack_rows,
)
from cfsql.spark.shards import FactorBlock, Moments, Shard, ShardSolver

# Every Python worker holds both sides' vectors, and the driver collects one side within Spark's
# result limit of 1 GB.
_MAX_BROADCAST_BYTES = 256_000_000
_MAX_BLOCK_VECTOR_BYTES = 512_000_000  # that one block receives in a half-step
_MAX_BROADCAST_BLOCK_RATINGS = 5_000_000
_MAX_COLLECTED_MOMENTS = 16  # at 256 factors, each takes a megabyte of the driver's memory

ComputeVectors = Callable[[Shard], Floats]


@dataclass(eq=False)
class Plan(ExitStack):
    """Holds the ratings and vectors of both sides on the cluster, until it is closed."""

    cluster: Cluster
    objective: Objective
    block_count: int
    side_sizes: tuple[int, int]
    ratings: dict[int, DataFrame] = field(default_factory=dict)  # by side
    moments: dict[int, Moments] = field(default_factory=dict)  # by side

    def __post_init__(self) -> None:
        ExitStack.__init__(self)

    @staticmethod
    def compute_max_block_ratings(width: int) -> int:
        """Return the ratings per block. At worst, a block receives a vector for each of them."""
        return _MAX_BLOCK_VECTOR_BYTES // (4 * width)

    def load_ratings(self, entries: DataFrame, item_positions: DataFrame) -> None:
        """Shard `entries` (user_idx, item_idx, a value) by each side, and initialize the vectors.

        `item_positions` (idx, position) seeds each item's initial vector.
        """
        user, item, value = entries.columns
        for side, indexes in ((USERS, (user, item)), (ITEMS, (item, user))):
            ratings = entries.select(*indexes, value).toDF("row", "column", "value")
            positions = item_positions if side == ITEMS else item_positions.limit(0)
            shards = cogroup_blocks(
                self._shuffle_rows(partition_rows(ratings, self.block_count)),
                self._shuffle_rows(partition_rows(positions, self.block_count)),
                partial(_build_shard, self.objective.width),
            )
            initialize = partial(_draw_vectors, self.objective, side, self.cluster.driver.seed)
            self._load_side(side, ratings, shards, initialize)

    def run_half_step(self, side: int, relaxation: float = 1.0) -> None:
        moments, fixed_moments = self.moments[side], self.moments[1 - side]
        solver = ShardSolver.create(self.objective, side, moments, fixed_moments, relaxation)
        self._solve_side(side, solver)

    @abstractmethod
    def read_factor_blocks(self, side: int) -> DataFrame:
        """Return messages of `FactorBlock` with all the vectors of `side`."""

    @abstractmethod
    def _load_side(
        self, side: int, ratings: DataFrame, shards: DataFrame, initialize: ComputeVectors
    ) -> None:
        """Retain either `ratings` or `shards`, and `initialize` the vectors of each shard."""

    @abstractmethod
    def _solve_side(self, side: int, solver: ShardSolver) -> None:
        """Replace the vectors of `side`, and call `_record_moments`."""

    def _record_moments(self, side: int, messages: Messages) -> None:
        parts = dict(content for destination, content in messages if destination == DRIVER)
        total = Moments.sum_blocks(parts, self.objective.width)
        if not np.trace(total.gram) < np.finfo(np.float32).max:
            raise CfsqlError(format_divergence_message())
        self.moments[side] = total

    def _shuffle_rows(self, rows: DataFrame) -> DataFrame:
        return shuffle_by_block(rows, self.block_count)

    def _cache_ratings(self, side: int, rows: DataFrame) -> None:
        """Cache `rows`. Spark recomputes a lost partition from the scratch directory."""
        self.callback(rows.unpersist)
        self.ratings[side] = rows.persist()


def _build_shard(width: int, block: int, ratings: pyarrow.Table, seeds: pyarrow.Table) -> Messages:
    rows, columns, values = concatenate_columns(ratings)
    shard = Shard.from_ratings(rows, columns, values, width)
    if len(seeds):
        indexes, positions = concatenate_columns(seeds)
        _, _, offsets = np.intersect1d(shard.rows, indexes, return_indices=True)
        shard = replace(shard, positions=positions[offsets])
    yield block, shard


def _draw_vectors(objective: Objective, side: int, seed: int, shard: Shard) -> Floats:
    return objective.create_initial_vectors(side, shard.positions, seed)


def _emit_factors(block: int, shard: Shard, factors: FactorBlock) -> Messages:
    """Yield a block's new vectors, and their moments for the driver."""
    yield block, factors
    yield DRIVER, (block, Moments.from_vectors(factors.vectors, shard.ratings.counts))


def _compute_factors(side: int, compute: ComputeVectors, block: int, shard: Shard) -> Messages:
    return _emit_factors(block, shard, FactorBlock(side, shard.rows, compute(shard)))


@dataclass(eq=False)
class BroadcastPlan(Plan):
    """The driver collects each side's new vectors and broadcasts them. No half-step shuffles."""

    # The key `side` has all its vectors, by index.
    broadcasts: dict[Any, pyspark.Broadcast] = field(default_factory=dict)

    @staticmethod
    @override
    def compute_max_block_ratings(width: int) -> int:
        return _MAX_BROADCAST_BLOCK_RATINGS

    @override
    def read_factor_blocks(self, side: int) -> DataFrame:
        vectors, block_count = self.broadcasts[side], self.block_count

        def select_block(block: int, _: None) -> Messages:
            rows = np.arange(block, len(vectors.value), block_count, dtype=np.int32)
            yield block, FactorBlock(side, rows, vectors.value[rows])

        return map_messages(create_empty_messages(self.cluster.session, block_count), select_block)

    @override
    def _load_side(
        self, side: int, ratings: DataFrame, shards: DataFrame, initialize: ComputeVectors
    ) -> None:
        self._retain_shards(side, shards)
        self._replace_vectors(side, initialize)

    @override
    def _solve_side(self, side: int, solver: ShardSolver) -> None:
        current, fixed = self.broadcasts[side], self.broadcasts[1 - side]

        def solve_shard(shard: Shard) -> Floats:
            return solver.solve(shard, current.value[shard.rows], fixed.value[shard.columns])

        self._replace_vectors(side, solve_shard)

    def _retain_shards(self, side: int, shards: DataFrame) -> None:
        self._cache_ratings(side, shards)

    def _map_shards(self, side: int, handler: Handler) -> DataFrame:
        return map_messages(self.ratings[side], handler)

    def _replace_vectors(self, side: int, compute: ComputeVectors) -> None:
        handler = partial(_compute_factors, side, compute)
        messages = collect_messages(self._map_shards(side, handler))
        self._record_moments(side, messages)
        vectors = np.zeros((self.side_sizes[side], self.objective.width), np.float32)
        for destination, factors in messages:
            if destination != DRIVER:
                vectors[factors.rows] = factors.vectors
        self._replace_broadcast(side, vectors)

    def _replace_broadcast(self, key: Any, value: Any) -> None:
        self._destroy_broadcast(key)
        self.broadcasts[key] = self.cluster.session.sparkContext.broadcast(value)
        self.callback(self._destroy_broadcast, key)

    def _destroy_broadcast(self, key: Any) -> None:
        if key in self.broadcasts:
            self.broadcasts.pop(key).destroy()


class NaivePlan(BroadcastPlan):
    """The ratings are broadcast too, so the driver and every executor hold all of them."""

    @override
    def _retain_shards(self, side: int, shards: DataFrame) -> None:
        self._replace_broadcast(("shards", side), dict(collect_messages(shards)))

    @override
    def _map_shards(self, side: int, handler: Handler) -> DataFrame:
        shards = self.broadcasts["shards", side]
        return map_messages(
            create_empty_messages(self.cluster.session, self.block_count),
            lambda block, _: handler(block, shards.value[block]) if block in shards.value else (),
        )


@dataclass(eq=False)
class PartitionedPlan(Plan):
    """No machine holds a whole side. Each half-step writes its vectors, which cuts the lineage."""

    vector_directories: dict[int, HadoopPath] = field(default_factory=dict)  # by side

    @override
    def read_factor_blocks(self, side: int) -> DataFrame:
        return self._read_messages(side).where(f"block <> {DRIVER}")

    def _save_factors(self, side: int, messages: DataFrame) -> None:
        """Write the output of `_emit_factors` to the scratch directory, and record its moments."""
        directory = self.cluster.scratch_directory.make_unique_child("vectors")
        writer = messages.write.option("parquet.enable.dictionary", False)
        writer.parquet(directory.url, compression="none")
        if side in self.vector_directories:
            self.vector_directories[side].delete_tree()
        self.vector_directories[side] = directory
        moments = self._read_messages(side).where(f"block = {DRIVER}")
        if self.block_count > _MAX_COLLECTED_MOMENTS:
            group_count = _MAX_COLLECTED_MOMENTS
            groups = map_messages(moments, lambda _, part: [(part[0] % group_count, part)])
            moments = cogroup_blocks(
                shuffle_by_block(groups, group_count),
                shuffle_by_block(groups.limit(0), group_count),
                partial(_sum_moments, self.objective.width),
            )
        self._record_moments(side, collect_messages(moments))

    def _read_messages(self, side: int) -> DataFrame:
        return self.cluster.session.read.schema(SCHEMA).parquet(self.vector_directories[side].url)


def _sum_moments(width: int, group: int, messages: pyarrow.Table, _: pyarrow.Table) -> Messages:
    yield DRIVER, (group, Moments.sum_blocks(dict(read_contents(messages)), width))


class BlockedPlan(PartitionedPlan):
    """Shards stay on their executors. A vector is sent once to each block that needs it."""

    @override
    def _load_side(
        self, side: int, ratings: DataFrame, shards: DataFrame, initialize: ComputeVectors
    ) -> None:
        block_count = self.block_count

        def initialize_block(block: int, shard: Shard) -> Messages:
            vectors, routes = initialize(shard), shard.build_routes(block_count)
            return _emit_factors(block, shard, FactorBlock(side, shard.rows, vectors, routes))

        self._cache_ratings(side, self._shuffle_rows(shards).sortWithinPartitions("block"))
        self._save_factors(side, map_messages(self.ratings[side], initialize_block))

    @override
    def _solve_side(self, side: int, solver: ShardSolver) -> None:
        fixed = map_messages(self.read_factor_blocks(1 - side), _route_factors)
        factors = self._shuffle_rows(fixed.union(self.read_factor_blocks(side)))
        handler = partial(_solve_routed_block, side, solver)
        self._save_factors(side, cogroup_blocks(self.ratings[side], factors, handler))


def _route_factors(_: int, factors: FactorBlock) -> Messages:
    assert factors.routes is not None
    for block in np.flatnonzero(factors.routes.any(axis=1)).tolist():
        yield block, factors.select_for_block(block)


def _solve_routed_block(
    side: int, solver: ShardSolver, block: int, shards: pyarrow.Table, received: pyarrow.Table
) -> Messages:
    (shard,) = read_contents(shards)
    fixed = np.empty((len(shard.columns), solver.objective.width), np.float32)
    for factors in read_contents(received):
        if factors.side == side:
            current = factors
        else:
            fixed[np.searchsorted(shard.columns, factors.rows)] = factors.vectors
    vectors = solver.solve(shard, current.vectors, fixed)
    return _emit_factors(block, shard, replace(current, vectors=vectors))


class JoinPlan(PartitionedPlan):
    """Each half-step joins the ratings to the fixed vectors, so a vector is sent per rating."""

    @override
    def _load_side(
        self, side: int, ratings: DataFrame, shards: DataFrame, initialize: ComputeVectors
    ) -> None:
        self._cache_ratings(side, ratings.repartition(self.block_count, "column"))
        self._save_factors(side, map_messages(shards, partial(_compute_factors, side, initialize)))

    @override
    def _solve_side(self, side: int, solver: ShardSolver) -> None:
        schema = "column INT, vector BINARY"
        fixed = unpack_rows(self.read_factor_blocks(1 - side), _build_vector_table, schema)
        fixed = fixed.repartition(self.block_count, "column").hint("shuffle_hash")
        joined = self.ratings[side].join(fixed, "column")
        joined = self._shuffle_rows(joined.withColumn("block", joined["row"] % self.block_count))
        current = self._shuffle_rows(self.read_factor_blocks(side))
        handler = partial(_solve_joined_block, solver)
        self._save_factors(side, cogroup_blocks(joined, current, handler))


def _build_vector_table(factors: FactorBlock) -> pyarrow.Table:
    vectors = pyarrow.array(map(np.ndarray.tobytes, factors.vectors), pyarrow.binary())
    return pyarrow.table({"column": factors.rows, "vector": vectors})


def _solve_joined_block(
    solver: ShardSolver, block: int, joined: pyarrow.Table, received: pyarrow.Table
) -> Messages:
    (current,) = read_contents(received)
    rows, columns, values = (joined[name].to_numpy() for name in ("row", "column", "value"))
    shard = Shard.from_ratings(rows, columns, values, solver.objective.width)
    _, first_indexes = np.unique(columns, return_index=True)
    buffer = b"".join(joined["vector"].take(first_indexes).to_pylist())
    fixed = np.frombuffer(buffer, np.float32).reshape(len(first_indexes), -1)
    vectors = solver.solve(shard, current.vectors, fixed)
    return _emit_factors(block, shard, replace(current, vectors=vectors))


PLANS: dict[str, type[Plan]] = {
    "naive": NaivePlan,
    "broadcast": BroadcastPlan,
    "join": JoinPlan,
    "blocked": BlockedPlan,
}


def choose_default_plan(vector_count: int, width: int) -> str:
    return "broadcast" if 4 * vector_count * width <= _MAX_BROADCAST_BYTES else "blocked"
