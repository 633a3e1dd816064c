"""Lists with `recent` from the default model of a million users and 100,000 items.

Each thread has a cursor of one stock DuckDB connection, and binds its parameters.
"""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import duckdb

import cfsql
from benchmarks.harness import THREADS, measure_seconds
from benchmarks.synthetic import generate_split

_REQUEST_COUNT = 60
_OPTIONS = {"factors": 64, "regularization": 30, "iterations": 2, "objective": "ranking"}


def run() -> list[dict[str, Any]]:
    source = generate_split(5_000_000, 1_000_000, 100_000) / "train.parquet"
    with tempfile.TemporaryDirectory() as directory, duckdb.connect() as con:
        path = Path(directory, "m.duckdb")
        with cfsql.train(None, source, path=path, **_OPTIONS) as model:
            sizes = {name: int(model.info()[name]) for name in ("users", "items")}
        con.execute(f"SET threads = {THREADS}; ATTACH '{path}' (READ_ONLY)")
        requests = con.sql(
            "SELECT user_id, [item_id] FROM m.ratings ORDER BY hash(user_id, item_id)"
            f" LIMIT {_REQUEST_COUNT}"
        ).fetchall()

        def serve_request(request: tuple[Any, ...]) -> None:
            with con.cursor() as cursor:
                cursor.execute("FROM m.recommend(?, recent := ?)", request).fetchall()

        def measure_rate(thread_count: int) -> float:
            with ThreadPoolExecutor(thread_count) as pool:
                return len(requests) / measure_seconds(
                    lambda: list(pool.map(serve_request, requests))
                )

        measure_rate(1)  # reads the file into memory
        rates = {"one_list_ms": 1000 / measure_rate(1), "two_threads_per_second": measure_rate(2)}
    return [sizes | rates]
