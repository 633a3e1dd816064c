"""Shared by all benchmarks: data paths, timing, and one implementation of each metric."""

import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Any

import duckdb
import pyarrow

from benchmarks.synthetic import SHAPES, generate_split

CFSQL = [sys.executable, str(Path(__file__).parent.parent / "cli.py")]
THREADS = int(os.environ.get("CFSQL_THREADS", os.cpu_count() or 1))
REPEATS = int(os.environ.get("CFSQL_REPEATS", 3))
# The test rating from which an item counts as relevant. In the other data sets, all do.
RELEVANCE_THRESHOLDS = {
    "ml-100k": 4,
    "ml-1m": 4,
    "movietweetings": 8,
    "amazon-music": 4,
} | dict.fromkeys(SHAPES, 4)


def get_split_directory(name: str) -> Path:
    """Return the directory with train.parquet and test.parquet of a public or synthetic split."""
    if name in SHAPES:
        return generate_split(*SHAPES[name])
    return get_data_path(f"splits/{name}")


def get_data_path(path: str) -> Path:
    if "CFSQL_DATA" not in os.environ:
        raise SystemExit(f"Set CFSQL_DATA to a directory with {path}.")
    return Path(os.environ["CFSQL_DATA"], path)


def measure_median(function: Callable[[], Any], repeats: int = REPEATS) -> tuple[float, Any]:
    """Return the median seconds of `function`, and its last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return statistics.median(times), result


def measure_interleaved(
    contenders: dict[Any, Callable[[], float]], repeats: int = REPEATS
) -> dict[Any, float]:
    """Return the median seconds that each reports. Runs alternate, since a machine's speed drifts."""
    rounds = [[function() for function in contenders.values()] for _ in range(repeats)]
    return dict(zip(contenders, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def measure_seconds(function: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    return measure_median(lambda: function(*arguments, **options), 1)[0]


def measure_command_seconds(*arguments: object) -> float:
    return measure_command(*arguments, repeats=1)["seconds"]


def measure_command(*arguments: object, repeats: int = REPEATS) -> dict[str, Any]:
    """Return the median seconds of a process, and its peak memory, sampled as it runs."""

    def run_process() -> int:
        peak, discard_output = 0, {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(list(map(str, arguments)), **discard_output) as process:
            waiter = Thread(target=process.wait)
            waiter.start()
            while waiter.is_alive():
                with suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
                    peak = max(peak, read_peak_mb(process.pid))
                waiter.join(0.05)
        assert process.returncode == 0, f"failed: {arguments}"
        return peak

    seconds, peak = measure_median(run_process, repeats)
    return {"seconds": seconds, "peak_mb": peak}


def run_isolated(contender: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
    """Call a module-level function in a new process, and add that process's peak_mb to its row."""
    for variable in ("OMP_NUM_THREADS", "LK_NUM_THREADS", "RAYON_NUM_THREADS"):
        os.environ[variable] = str(THREADS)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_run_with_peak_memory, contender, *arguments).result()


def _run_with_peak_memory(
    contender: Callable[..., dict[str, Any]], *arguments: Any
) -> dict[str, Any]:
    row = contender(*arguments)
    return {**row, "peak_mb": row.get("peak_mb") or read_peak_mb()}


def read_peak_mb(process: int | str = "self") -> int:
    """Return a process's peak resident memory so far. getrusage would count its parent's too."""
    status = Path(f"/proc/{process}/status").read_text()
    return sum(int(kilobytes) for kilobytes in re.findall(r"VmHWM:\s*(\d+)", status)) // 1000


def compute_rmse(predictions: pyarrow.Table, name: str) -> float:
    """Return the RMSE of (user_id, item_id, predicted), which must cover the split's test set."""
    con = duckdb.connect()
    con.register("predictions", predictions.select(["user_id", "item_id", "predicted"]))
    ((error, missing),) = con.execute(
        """
        SELECT sqrt(avg((rating - predicted) ** 2)), count(*) - count(predicted)
        FROM read_parquet(?) LEFT JOIN predictions USING (user_id, item_id)
        """,
        [str(get_split_directory(name) / "test.parquet")],
    ).fetchall()
    assert not missing, f"{missing} test pairs have no prediction"
    return error


def get_relevance_condition(name: str) -> str:
    return f"rating >= {RELEVANCE_THRESHOLDS[name]}" if name in RELEVANCE_THRESHOLDS else "true"


def compute_ndcg(lists: pyarrow.Table, name: str, users: pyarrow.Table | None = None) -> float:
    """Return nDCG@10 of (user_id, item_id, rank), over the trained users with a relevant item."""
    con = duckdb.connect()
    train, test = (
        con.read_parquet(str(get_split_directory(name) / f"{part}.parquet"))
        for part in ("train", "test")
    )
    con.register("lists", lists)
    con.register("users", train if users is None else users)
    test.filter(
        f"{get_relevance_condition(name)} AND user_id IN (SELECT user_id FROM users)"
    ).create("relevant")
    return score_lists(con, 10).aggregate("avg(ndcg)").fetchall()[0][0]


def score_lists(con: duckdb.DuckDBPyConnection, k: int) -> duckdb.DuckDBPyRelation:
    """Return the metrics of the table `lists` at depth `k`, for each user of the table `relevant`."""
    return con.sql(
        f"""
        SELECT
            user_id,
            coalesce(sum(1 / log2(rank + 1)), 0)
                / list_sum([1 / log2(r + 2) FOR r IN range(least(count(*), {k}))]) AS ndcg,
            count(rank) / count(*) AS recall,
            coalesce(1 / min(rank), 0) AS mrr
        FROM (SELECT DISTINCT user_id, item_id FROM relevant)
        LEFT JOIN (FROM lists WHERE rank <= {k}) USING (user_id, item_id)
        GROUP BY user_id
        """
    )
