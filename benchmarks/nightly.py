"""The default algorithm when it is updated every night, compared with the best-seller lists.

Each log is replayed by `compare --split nightly` for eight days with events, from the day at 60% of
its rows and from that at 80%. A day's users, known and new, are scored by nDCG@10 on the liked items
that are new to them, and all days are pooled. Each baseline is computed again every night.
"""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean
from typing import Any

import duckdb

import cfsql
from benchmarks.future import LOGS
from benchmarks.harness import RELEVANCE_THRESHOLDS, THREADS, get_data_path

_START_FRACTIONS = (0.6, 0.8)
_NIGHT_COUNT = 8


def run() -> Iterator[dict[str, Any]]:
    for name in LOGS:
        with duckdb.connect() as con:
            con.read_parquet(str(get_data_path(f"timed/{name}.parquet"))).create("log")
            yield {"data": name, **_compute_pooled_scores(con, RELEVANCE_THRESHOLDS.get(name))}


def _compute_pooled_scores(con: duckdb.DuckDBPyConnection, liked: float | None) -> dict[str, float]:
    """Return the mean nDCG of the model and of each baseline on the table `log`."""
    log, scores = con.table("log"), defaultdict(list)
    for fraction in _START_FRACTIONS:
        ((day,),) = log.aggregate(f"CAST(quantile_disc(timestamp, {fraction}) AS DATE)").fetchall()
        evaluation = cfsql.compare(
            con,
            "log",
            algorithm="auto",
            split="nightly",
            test_from=str(day),
            folds=_NIGHT_COUNT,
            liked=liked,
            threads=THREADS,
        )
        users = evaluation.users.filter("ndcg IS NOT NULL")
        for label, ndcg in users.select("algorithm, ndcg").fetchall():
            scores[label].append(ndcg)
    return {label: fmean(values) for label, values in scores.items()}
