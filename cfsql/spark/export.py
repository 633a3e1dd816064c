"""`output_parquet`: results that the executors write, for data too large for a model in one file.

Spark computes the candidates. Each task then ranks those of one block of users in DuckDB.
"""

import json
import re
from contextlib import ExitStack
from functools import cache, partial

import numpy as np
import pyarrow
import pyspark
from pyspark.sql import DataFrame

from cfsql.algorithms.factors.top_k import select_top_items
from cfsql.algorithms.factors.transfer import extract_vectors
from cfsql.algorithms.signals import DenseSignal, ModelRenderer, Signal, format_product
from cfsql.db.arrow import build_arrow_table
from cfsql.db.connection import RuntimeOptions, read_limits
from cfsql.db.templates import Sql, UnqualifiedNames, prepend_ctes, render_sql
from cfsql.db.workspace import open_workspace
from cfsql.manifest import Manifest
from cfsql.spark.cluster import JVM_MEMORY_FRACTION, Cluster, register_view
from cfsql.spark.filesystem import HadoopPath
from cfsql.spark.messages import (
    GroupHandler,
    Messages,
    cogroup_blocks,
    concatenate_columns,
    partition_rows,
    shuffle_by_block,
    unpack_rows,
)

_USERS_PER_BLOCK = 100_000
# spark.executor.pyspark.memory limits the whole address space, including Python and Arrow.
_DUCKDB_FRACTION_OF_WORKER = 0.5
_SPARK_SIZE = re.compile(r"\s*(\d+)([kmgtp]?)(b?)\s*", re.IGNORECASE)


def export_parquet(
    cluster: Cluster, manifest: Manifest, top_n: int, output_directory: HadoopPath
) -> None:
    """Write a subdirectory for each of the algorithm's exports, `info` and `recommendations`."""
    statistics, algorithm = manifest.statistics, manifest.restore_algorithm()
    renderer = algorithm.create_renderer(UnqualifiedNames(manifest.name), statistics)
    block_count = cluster.round_up_task_count(statistics.user_count / _USERS_PER_BLOCK)
    with _ListBuilder(cluster, renderer, top_n, block_count) as builder:
        scores = builder.compute_scores(next(iter(algorithm.build_signals(renderer)), None))
        lists = register_view("lists", builder.rank_candidates(scores))
        queries = algorithm.build_exports(renderer) | {
            "info": renderer.render(
                "spark/export/outputs.sql#info",
                algorithm=algorithm.name,
                options=json.dumps(algorithm.get_settings()),
            ),
            "recommendations": render_sql(
                "spark/export/outputs.sql#recommendations",
                tables={"lists": lists},
                method=algorithm.name,
            ),
        }
        for name, query in queries.items():
            cluster.build_frame(query).write.parquet((output_directory / name).url)


class _ListBuilder(ExitStack):
    """Builds the DataFrames of every user's list. Closing it destroys the broadcasts they read."""

    def __init__(
        self, cluster: Cluster, renderer: ModelRenderer, top_n: int, block_count: int
    ) -> None:
        super().__init__()
        self.cluster, self.renderer = cluster, renderer
        self.top_n, self.block_count = top_n, block_count
        self.hidden = cluster.build_frame(render_sql("spark/export/block_inputs.sql#hidden"))

    def compute_scores(self, signal: Signal | None) -> DataFrame:
        """Return all scores of a sparse `signal`, or each user's top_n of a dense one."""
        build_frame, renderer = self.cluster.build_frame, self.renderer
        if not signal:
            return build_frame(render_sql("spark/export/scores.sql#empty"))
        tables = {
            "cfsql_requests": render_sql("spark/export/scores.sql#all_users"),
            "cfsql_history": renderer.render("serving/scores/history_entries.sql#ratings"),
        }
        if isinstance(signal, DenseSignal):
            items = extract_vectors(build_frame(signal.items).toArrow().sort_by("item_idx"))
            query = renderer.render("serving/scores/vectors.sql#stored", stored=signal.user_vectors)
            users = build_frame(prepend_ctes(tables, query))
            return self._map_blocks(
                users.withColumn("block", users["request"] % self.block_count),
                partial(_score_block, self._broadcast_value(items), self.top_n),
                "request INT, item_idx INT, score DOUBLE",
            )
        query = renderer.render(
            "spark/export/scores.sql#sparse",
            tables=tables,
            users=signal.users_without_recent or signal.users,
            items=signal.items,
            products=Sql(f"{format_product(signal.features[0])} AS product"),
        )
        return build_frame(query)

    def rank_candidates(self, scores: DataFrame) -> DataFrame:
        """Return each user's top_n by `scores`, filled up with popular items."""
        cluster = self.cluster
        items = cluster.session.table("items").select("item_idx", "popularity").toArrow()
        candidates = self.renderer.render(
            "spark/export/block_inputs.sql#candidates",
            tables={"scores": register_view("scores", scores)},
        )
        heaps = render_sql("serving/lists/heaps.sql#top")
        query = render_sql("spark/export/block_lists.sql", size=self.top_n, heaps=heaps)
        return self._map_blocks(
            partition_rows(cluster.build_frame(candidates), self.block_count),
            partial(_rank_block, query, get_max_task_memory(cluster), self._broadcast_value(items)),
            "request INT, id INT, rank BIGINT, score DOUBLE, tier INT",
        )

    def _map_blocks(self, rows: DataFrame, handler: GroupHandler, schema: str) -> DataFrame:
        """Return the rows that `handler` yields for each block's `rows` and hidden items."""
        results = cogroup_blocks(
            shuffle_by_block(rows, self.block_count),
            shuffle_by_block(partition_rows(self.hidden, self.block_count), self.block_count),
            handler,
        )
        return unpack_rows(results, pyarrow.table, schema)

    def _broadcast_value(self, value: object) -> pyspark.Broadcast:
        broadcast = self.cluster.session.sparkContext.broadcast(value)
        self.callback(broadcast.destroy)
        return broadcast


def _score_block(
    items: pyspark.Broadcast, top_n: int, block: int, rows: pyarrow.Table, hidden: pyarrow.Table
) -> Messages:
    users = extract_vectors(rows.sort_by("request"))
    user_indexes, item_count = users[0], len(items.value[0])
    if list_size := min(top_n, item_count):
        hidden_pairs = concatenate_columns(hidden) or [user_indexes[:0]] * 2
        top_items, scores = select_top_items(map, users, items.value, hidden_pairs, list_size)
        has_score = np.isfinite(scores)
        requests = np.broadcast_to(user_indexes[:, None], top_items.shape)[has_score]
        top_items, scores = top_items[has_score], scores[has_score].astype(float)
        yield block, {"request": requests, "item_idx": top_items, "score": scores}


def _rank_block(
    query: str,
    max_memory: int | None,
    items: pyspark.Broadcast,
    block: int,
    candidates: pyarrow.Table,
    hidden: pyarrow.Table,
) -> Messages:
    users, columns, values = concatenate_columns(candidates)
    hidden_users, hidden_items = concatenate_columns(hidden) or (users[:0], columns[:0])
    with open_workspace(compute_task_resources(max_memory)) as workspace:
        con = workspace.con
        con.register("items", items.value)
        con.register("inputs", build_arrow_table(user_idx=users, item_idx=columns, value=values))
        con.register("hidden", build_arrow_table(request=hidden_users, item_idx=hidden_items))
        yield block, con.execute(query).to_arrow_table()


def get_max_task_memory(cluster: Cluster) -> int | None:
    """Return the bytes per task that Spark's settings or, locally, `memory_limit` allow."""
    context = cluster.session.sparkContext
    settings = context.getConf()
    if worker_bytes := parse_spark_size(settings.get("spark.executor.pyspark.memory", "0")):
        task_count = int(settings.get("spark.executor.cores", "1"))
        return int(worker_bytes * _DUCKDB_FRACTION_OF_WORKER / task_count)
    if str(context.master).startswith("local"):
        python_bytes = cluster.driver.memory_bytes * (1 - JVM_MEMORY_FRACTION)
        return int(python_bytes / context.defaultParallelism)
    return None


def compute_task_resources(max_memory: int | None) -> RuntimeOptions:
    """Return one thread and one core's part of the memory, up to `max_memory` bytes.

    By default, the DuckDB instance of every task would use 80% of the machine's memory.
    """
    core_count, machine_bytes = _read_default_limits()
    core_bytes = int(machine_bytes * (1 - JVM_MEMORY_FRACTION) / core_count)
    return RuntimeOptions(threads=1, memory_limit=f"{min(core_bytes, max_memory or core_bytes)}B")


def parse_spark_size(size: str) -> int:
    """Return the bytes in a memory setting such as `2g`. Without a unit, it is in MiB."""
    match = _SPARK_SIZE.fullmatch(size)
    assert match, size  # Spark has validated it
    unit = match[2] or match[3] or "m"
    return int(match[1]) * 1024 ** "bkmgtp".index(unit.lower())


@cache
def _read_default_limits() -> tuple[int, int]:
    """Return DuckDB's default threads and memory, which follow a container's limits."""
    with RuntimeOptions().connect() as con:
        return read_limits(con)
