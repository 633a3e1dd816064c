"""Training with no options and listing 10 for each user, as ratings, users and items grow tenfold.

Synthetic ratings, from a table into a schema. `ease` grows as the cube of the items, and is left out.
CFSQL_SIZES=2 stops at 500,000 ratings.
"""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import duckdb

import cfsql
from benchmarks.harness import THREADS, measure_seconds
from benchmarks.synthetic import build_training_inputs, generate_split
from cfsql.algorithms import ALGORITHMS

_SMALLEST_SHAPE = (50_000, 1_000, 500)  # ratings, users and items


def run() -> Iterator[dict[str, Any]]:
    shape_count = int(os.environ.get("CFSQL_SIZES", 3))
    shapes = [[10**step * each for each in _SMALLEST_SHAPE] for step in range(shape_count)]
    _measure_job("auto", shapes[0])  # so that imports are not timed
    for algorithm in (name for name in ALGORITHMS if name != "ease"):
        times = map(partial(_measure_job, algorithm), shapes)
        yield {"algorithm": algorithm} | {
            f"{shape[0]:,}": seconds for shape, seconds in zip(shapes, times, strict=True)
        }


def _measure_job(algorithm: str, shape: list[int]) -> float:
    with duckdb.connect(config={"threads": THREADS}) as con:
        con.read_parquet(str(generate_split(*shape) / "train.parquet")).create("ratings")
        source, options = build_training_inputs(algorithm, "ratings", category_count=shape[2] // 25)

        def run_job() -> None:
            cfsql.train(
                con, source, "m", threads=THREADS, **options
            ).recommend_all().to_arrow_table()

        return measure_seconds(run_job)
