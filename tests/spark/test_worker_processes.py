"""Tests that need an executor in a separate process.

The file name sorts last, so that a whole run changes the master only once.
"""

import os
import signal
from contextlib import ExitStack
from pathlib import Path

import duckdb
import numpy as np
import pytest

import cfsql
from cfsql import CfsqlError
from cfsql.algorithms.factors.objectives import ITEMS, USERS, RankingObjective

pytestmark = pytest.mark.slow

USER_COUNT, ITEM_COUNT = 60, 40


@pytest.fixture(scope="module")
def spark(session_manager):
    return session_manager.get_session("local-cluster[1,1,1024]")


def test_unshared_scratch_directory_is_rejected(spark, text_ratings):
    per_process_path = "/proc/self/cwd"
    with pytest.raises(CfsqlError, match="Not every executor can see"):
        cfsql.train(duckdb.connect(), text_ratings, spark=spark, spark_scratch=per_process_path)


def get_executor_pid(spark):
    """A task runs in a Python worker, which a daemon forked, which the executor started."""

    def get_grandparent_pid(_):
        return int(Path(f"/proc/{os.getppid()}/stat").read_text().rpartition(")")[2].split()[1])

    return spark.sparkContext.parallelize([0], 1).map(get_grandparent_pid).collect()[0]


def collect_item_vectors(plan):
    from cfsql.spark.messages import collect_messages

    vectors = np.zeros((ITEM_COUNT, plan.objective.width), np.float32)
    for _, factors in collect_messages(plan.read_factor_blocks(ITEMS)):
        vectors[factors.rows] = factors.vectors
    return vectors


def test_killed_executor_does_not_change_vectors(spark, cluster):
    """The executor's cached shards, shuffle files and broadcasts are all lost with it."""
    from cfsql.spark.plans import PLANS

    rows = spark.range(600).selectExpr(
        f"int(id % {USER_COUNT}) AS user_idx",
        f"int((id + id div {USER_COUNT}) % {ITEM_COUNT}) AS item_idx",
        "float(1 + id % 7) AS strength",
    )
    entries = cluster.session.table(cluster.write_table("entries", rows))
    positions = cluster.session.range(ITEM_COUNT).selectExpr("id AS idx", "id AS position")
    objective, sizes = RankingObjective(6, 1.5, 0, 1.0), (USER_COUNT, ITEM_COUNT)

    def fit_plans(interrupt):
        """Run both default plans in lockstep, so that one restart of the executor serves both."""
        with ExitStack() as stack:
            plans = [
                stack.enter_context(PLANS[name](cluster, objective, 2, sizes))
                for name in ("broadcast", "blocked")
            ]
            for plan in plans:
                plan.load_ratings(entries, positions)
                plan.run_half_step(USERS)
            interrupt()
            for plan in plans:
                plan.run_half_step(ITEMS)
            return np.array([collect_item_vectors(plan) for plan in plans])

    expected, pid = fit_plans(lambda: None), get_executor_pid(spark)
    assert b"CoarseGrainedExecutorBackend" in Path(f"/proc/{pid}/cmdline").read_bytes()
    actual = fit_plans(lambda: os.kill(pid, signal.SIGKILL))

    assert not Path(f"/proc/{pid}").exists()
    assert expected.any(axis=2).all()
    assert np.array_equal(actual, expected)
