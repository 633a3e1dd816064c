"""als on Spark: against MLlib's ALS, and plan against plan.

Everything runs on one cluster of single-core executors on this machine, after each contender has
been warmed up on MovieLens 100K. Times on MovieLens 1M are medians; the rest are single runs.

Against MLlib: 64 factors and 10 iterations on the same loss. Ratings of 3 and more count equally,
with the same confidence, and a penalty in proportion to each row's count. cfsql's time runs from
the Parquet file to a finished model file, and so includes repeats, numbering the ids and copying
the ratings to the driver. MLlib's runs from the file to its factors, still on the cluster; it is
given one block for each core. Neither makes lists.

Plans: the mean time of an iteration, and the bytes that it moves: shuffled, sent to the driver,
broadcast (to each executor) and written to the scratch directory. Spark counts all but broadcasts,
which are the sizes of their files.
"""

import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import duckdb
import numpy as np
import pyarrow
from pyspark.ml.recommendation import ALS

import cfsql
from benchmarks.harness import REPEATS, THREADS, compute_ndcg, get_split_directory, measure_median
from cfsql.algorithms.factors.objectives import ITEMS, USERS, RankingObjective
from cfsql.algorithms.factors.top_k import select_top_unseen
from cfsql.db.connection import RuntimeOptions
from cfsql.db.workspace import open_workspace
from cfsql.spark.cluster import open_cluster, start_session
from cfsql.spark.plans import PLANS

FACTORS, ITERATIONS, ALPHA, PENALTY_PER_RATING = 64, 10, 2.0, 0.1
POSITIVE_CONDITION = "rating >= 3"


def run() -> list[dict]:
    with start_session(f"local-cluster[{THREADS},1,3072]", 8 << 30) as spark:
        return compare_with_mllib(spark, ("10m", "ml-1m")) + compare_plans(spark, "ml-1m", blocks=4)


def compare_with_mllib(spark, names) -> list[dict]:
    for contender in (measure_cfsql, measure_mllib):
        contender(spark, "ml-100k")
    return [
        contender(spark, name) for name in names for contender in (measure_cfsql, measure_mllib)
    ]


def _get_repeat_count(name: str) -> int:
    return REPEATS if name == "ml-1m" else 1


def measure_cfsql(spark, name: str) -> dict:
    source = get_split_directory(name) / "train.parquet"
    positives = duckdb.read_parquet(str(source)).filter(POSITIVE_CONDITION)
    # cfsql's penalty is that of a row of the mean count. Only the product of both sides' matters.
    mean_count = "count(*) / sqrt(count(DISTINCT user_id) * count(DISTINCT item_id))"
    penalty = PENALTY_PER_RATING * positives.aggregate(mean_count).fetchall()[0][0]
    options = {"factors": FACTORS, "iterations": ITERATIONS, "alpha": ALPHA, "damping": 1}
    options |= {"algorithm": "als", "objective": "ranking", "shortlist": 0}
    options |= {"regularization": penalty, "penalty_growth": 1}
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.duckdb")
        seconds, model = measure_median(
            lambda: cfsql.train(None, source, path=path, spark=spark, **options),
            _get_repeat_count(name),
        )
        with model:
            lists = model.recommend_all(n=10).to_arrow_table()
    return {
        "data": name,
        "contender": "cfsql",
        "seconds": seconds,
        "ndcg": compute_ndcg(lists, name),
    }


def measure_mllib(spark, name: str) -> dict:
    source = str(get_split_directory(name) / "train.parquet")
    als = ALS(rank=FACTORS, maxIter=ITERATIONS, regParam=PENALTY_PER_RATING, alpha=ALPHA, seed=0)
    als.setImplicitPrefs(True).setNumBlocks(THREADS)

    def fit():
        positives = spark.read.parquet(source).where(POSITIVE_CONDITION)
        return als.fit(positives.selectExpr("user_id AS user", "item_id AS item", "1 AS rating"))

    seconds, model = measure_median(fit, _get_repeat_count(name))
    lists = _compute_lists(model, source)
    return {
        "data": name,
        "contender": "MLlib",
        "seconds": seconds,
        "ndcg": compute_ndcg(lists, name),
    }


def _compute_lists(model, source: str) -> pyarrow.Table:
    tables = [side.toArrow().sort_by("id") for side in (model.userFactors, model.itemFactors)]
    user_ids, item_ids = (table["id"].to_numpy() for table in tables)
    users, items = (np.stack(table["features"].to_numpy()) for table in tables)
    seen = duckdb.read_parquet(source).order("user_id").fetchnumpy()
    known = np.isin(seen["user_id"], user_ids) & np.isin(seen["item_id"], item_ids)
    rows = np.searchsorted(user_ids, seen["user_id"][known])
    columns = np.searchsorted(item_ids, seen["item_id"][known])
    top_items, _ = select_top_unseen(map, users, items, (rows, columns), 10)
    ranks = np.tile(np.arange(1, 11), len(users))
    return pyarrow.table(
        {"user_id": user_ids.repeat(10), "item_id": item_ids[top_items].ravel(), "rank": ranks}
    )


def compare_plans(
    spark, name: str, blocks: int, plan_names=tuple(PLANS), iterations: int = 2
) -> list[dict]:
    rows = []
    with (
        open_workspace(RuntimeOptions()) as workspace,
        open_cluster(workspace, spark, None) as cluster,
    ):
        ratings = cluster.session.read.parquet(str(get_split_directory(name) / "train.parquet"))
        entries = ratings.selectExpr("int(user_id) AS u", "int(item_id) AS i", "float(1) AS value")
        sizes = tuple(entries.selectExpr("max(u) + 1", "max(i) + 1").first())
        positions = cluster.session.range(sizes[ITEMS]).selectExpr("id AS idx", "id AS position")
        for plan_name in plan_names:
            with PLANS[plan_name](
                cluster, RankingObjective(FACTORS, 30, 0, ALPHA), blocks, sizes
            ) as plan:
                with _measure_usage(spark) as start_usage:
                    plan.load_ratings(entries, positions)
                    plan.run_half_step(USERS)
                with _measure_usage(spark) as usage:
                    for side in [ITEMS, USERS] * iterations:
                        plan.run_half_step(side)
            row = {"data": name, "plan": plan_name, "blocks": blocks}
            row |= {f"start_{metric}": amount for metric, amount in start_usage.items()}
            rows.append(
                row | {f"iteration_{metric}": n / iterations for metric, n in usage.items()}
            )
    return rows


@contextmanager
def _measure_usage(spark):
    """Yield a dict that receives the block's seconds and transferred megabytes on exit."""
    context, usage, broadcast_bytes = spark.sparkContext, {}, []
    broadcast = context.broadcast

    def record_broadcast(value):
        variable = broadcast(value)
        broadcast_bytes.append(THREADS * Path(variable._path).stat().st_size)
        return variable

    before, start = _stage_bytes(context), time.perf_counter()
    with mock.patch.object(context, "broadcast", record_broadcast):
        yield usage
    usage["seconds"] = time.perf_counter() - start
    moved = [size for stage, size in _stage_bytes(context).items() if stage not in before]
    usage["mb"] = (sum(moved) + sum(broadcast_bytes)) / 1e6


def _stage_bytes(context) -> dict[int, int]:
    java, java_context = context._jvm, context._jsc.sc()
    java_context.listenerBus().waitUntilEmpty()
    no_quantiles = context._gateway.new_array(java.double, 0)
    stages = java_context.statusStore().stageList(
        None, False, False, no_quantiles, java.java.util.ArrayList()
    )
    return {
        stage.stageId(): stage.shuffleWriteBytes() + stage.resultSize() + stage.outputBytes()
        for stage in java.scala.jdk.javaapi.CollectionConverters.asJava(stages)
    }
