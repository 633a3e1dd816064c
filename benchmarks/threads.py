"""The speedup from a second thread in one iteration of ranking ALS with 64 factors, and irspack's."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np

from benchmarks import peers
from benchmarks.harness import REPEATS, get_split_directory, measure_interleaved, measure_seconds
from cfsql.algorithms.factors.alternation import (
    build_schedule,
    build_sides,
    initialize_vectors,
    open_solver_pool,
    run_half_steps,
)
from cfsql.algorithms.factors.objectives import RankingObjective
from cfsql.algorithms.factors.transfer import CooMatrix
from cfsql.db.connection import RuntimeOptions
from cfsql.db.workspace import open_workspace

_FACTORS, _ITERATIONS = 64, 3  # in each round


def run() -> Iterator[dict[str, Any]]:
    for name, round_count in (("ml-1m", 5), ("gowalla", 5), ("10m", 1)):
        seen = peers.read_matrix(get_split_directory(name) / "train.parquet").seen
        with ExitStack() as stack:
            iterations = {
                ("cfsql", threads): _create_cfsql_timer(seen, threads, stack) for threads in (1, 2)
            }
            iterations |= {
                ("irspack", threads): _create_irspack_timer(seen, threads) for threads in (1, 2)
            }
            times = measure_interleaved(iterations, round_count * REPEATS)
        for contender in ("irspack", "cfsql"):
            one_thread_ms, two_threads_ms = (
                1000 * times[contender, threads] / _ITERATIONS for threads in (1, 2)
            )
            row = {"data": name, "contender": contender}
            yield row | {
                "one_thread_ms": one_thread_ms,
                "two_threads_ms": two_threads_ms,
                "gain": one_thread_ms / two_threads_ms,
            }


def _create_cfsql_timer(seen: Any, threads: int, stack: ExitStack) -> Callable[[], float]:
    workspace = stack.enter_context(open_workspace(RuntimeOptions(threads)))
    pool, cells = stack.enter_context(open_solver_pool(workspace)), seen.tocoo()
    sides = build_sides(pool, CooMatrix(cells.row, cells.col, cells.data, seen.shape), _FACTORS)
    objective = RankingObjective(_FACTORS, peers.PENALTY, 0, peers.ALPHA)
    arguments = (
        pool,
        objective,
        sides,
        initialize_vectors(objective, sides, np.arange(seen.shape[1]), seed=0),
    )
    run_half_steps(*arguments, build_schedule(1))
    return lambda: measure_seconds(run_half_steps, *arguments, build_schedule(_ITERATIONS)[1:])


def _create_irspack_timer(seen: Any, threads: int) -> Callable[[], float]:
    model = peers.fit_irspack(seen, _FACTORS, threads, iterations=1)
    return lambda: sum(measure_seconds(model.run_epoch) for _ in range(_ITERATIONS))
