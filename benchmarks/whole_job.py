"""One process: import, read Parquet, fit ALS with 64 factors, list 10 for every user, write Parquet.

The scripts are in jobs/. The peers are given a loss and run 10 iterations. cfsql searches for its
options, and trains into a schema in memory, which also holds the ratings and each user's top 100.
The peers read only (user, item) pairs. cfsql gets a file of those, and then the one with ratings,
where it fits a second model to predict them.
"""

import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import pyarrow.parquet

from benchmarks.harness import (
    THREADS,
    compute_ndcg,
    get_split_directory,
    measure_command_seconds,
    measure_interleaved,
)


def run() -> Iterator[dict[str, Any]]:
    for name in ("ml-1m", "10m"):
        with tempfile.TemporaryDirectory() as directory:
            ratings, pairs = (
                get_split_directory(name) / "train.parquet",
                Path(directory, "pairs.parquet"),
            )
            duckdb.read_parquet(str(ratings)).select("user_id, item_id").to_parquet(str(pairs))
            jobs = {
                "implicit": partial(_measure_job, "run_peer", pairs, "implicit"),
                "irspack": partial(_measure_job, "run_peer", pairs, "irspack"),
                "cfsql": partial(_measure_job, "run_cfsql", pairs),
                "cfsql, with ratings": partial(_measure_job, "run_cfsql", ratings),
            }
            lists = {contender: Path(directory, f"{contender}.parquet") for contender in jobs}
            times = measure_interleaved(
                {each: partial(job, lists=lists[each]) for each, job in jobs.items()}
            )
            for contender, seconds in times.items():
                score = compute_ndcg(pyarrow.parquet.read_table(lists[contender]), name)
                yield {"data": name, "contender": contender, "seconds": seconds, "ndcg": score}


def _measure_job(script: str, source: Path, *peer: str, lists: Path) -> float:
    module = f"benchmarks.jobs.{script}"
    return measure_command_seconds(sys.executable, "-m", module, source, lists, THREADS, *peer)
