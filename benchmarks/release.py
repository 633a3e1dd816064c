"""The default model beside that of another release, whose checkout CFSQL_RELEASE names.

Training is one command for each. Calls are timed in turns on one stock DuckDB connection,
with bound parameters, for users spread over all history sizes. Each row has the median
milliseconds of both models and their ratio. CFSQL_SETS may name other data sets.
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from benchmarks import peers
from benchmarks.harness import (
    CFSQL,
    THREADS,
    get_data_path,
    get_split_directory,
    measure_command_seconds,
    measure_interleaved,
    measure_seconds,
)

_MODELS = ("old", "new")
_USER_COUNT = 21
_AMONG_HALF = "among := (SELECT list(item_id) FROM new.items WHERE hash(item_id) % 2 = 0)"


def run() -> Iterator[dict[str, Any]]:
    if "CFSQL_RELEASE" not in os.environ:
        raise SystemExit("Set CFSQL_RELEASE to a checkout of the release to compare with.")
    checkout = os.environ["CFSQL_RELEASE"]
    old_program = ["env", f"PYTHONPATH={checkout}", sys.executable, Path(checkout, "cli.py")]
    for name in os.environ.get("CFSQL_SETS", "online-retail ml-1m gowalla").split():
        with tempfile.TemporaryDirectory() as directory, duckdb.connect() as con:
            con.execute(f"SET threads = {THREADS}")
            paths = {model: Path(directory, f"{model}.duckdb") for model in _MODELS}
            trainings = {
                model: partial(
                    measure_command_seconds, *program, "train", _find_source(name), paths[model]
                )
                for model, program in zip(_MODELS, (old_program, CFSQL), strict=True)
            }
            yield _format_row(name, "training", measure_interleaved(trainings))
            for path in paths.values():
                con.execute(f"ATTACH '{path}' (READ_ONLY)")
            for work, seconds in compare_calls(con):
                yield _format_row(name, work, seconds)
        if name == "gowalla":
            yield {"data": name, "implicit_among_half_ms": 1000 * _measure_implicit(name)}


def compare_calls(con: duckdb.DuckDBPyConnection) -> Iterator[tuple[str, dict[str, float]]]:
    """Yield each call's name, and its seconds on the attached models `old` and `new`."""
    users, items = (
        [id_ for (id_,) in con.sql(query).fetchall()]
        for query in (
            f"SELECT user_id FROM new.users ORDER BY hash(user_id) LIMIT {_USER_COUNT}",
            "SELECT item_id FROM new.items ORDER BY hash(item_id) LIMIT 300",
        )
    )
    con.execute("CREATE TABLE boosts AS SELECT unnest(?) AS item_id, 2 AS boost", [items])
    calls = {
        "no arguments": ("", []),
        "the serving guide's query": (", n := ?, excluding := ?", [10, items[:10]]),
        "empty recent": (", recent := ?", [[]]),
        "recent": (", recent := ?", [items[:3]]),
        "among 300": (", among := ?", [items]),
        "cap_by and boost": (", cap_by := ?, cap := ?, boost := ?", ["rating_count", 2, "boosts"]),
    }

    def measure_call(
        model: str, user_ids: Iterator[Any], arguments: str, values: list[Any]
    ) -> float:
        query, parameters = f"FROM {model}.recommend(?{arguments})", [next(user_ids), *values]
        return measure_seconds(lambda: con.execute(query, parameters).fetchall())

    def measure_all_users(model: str, arguments: str) -> float:
        query = f"FROM {model}.recommend_for('new.users'{arguments})"
        return measure_seconds(lambda: con.sql(query).to_arrow_table())

    for name, call in calls.items():
        timers = {model: partial(measure_call, model, cycle(users), *call) for model in _MODELS}
        yield name, measure_interleaved(timers, _USER_COUNT)
    for name, arguments in (("all users", ""), ("all users, among half", f", {_AMONG_HALF}")):
        yield (
            name,
            measure_interleaved({m: partial(measure_all_users, m, arguments) for m in _MODELS}, 5),
        )


def _measure_implicit(name: str) -> float:
    """Return the seconds of implicit's top 10s from half the catalog, at 64 factors."""
    seen = peers.read_matrix(get_split_directory(name) / "train.parquet").seen
    model, (user_count, item_count) = peers.fit_implicit(seen, 64, THREADS), seen.shape
    half = np.arange(0, item_count, 2)
    return measure_seconds(model.recommend, np.arange(user_count), seen, items=half)


def _find_source(name: str) -> Path:
    """Prefer the log with timestamps, whose model has more features."""
    timed_path = get_data_path(f"timed/{name}.parquet")
    return timed_path if timed_path.exists() else get_split_directory(name) / "train.parquet"


def _format_row(data: str, work: str, seconds: dict[str, float]) -> dict[str, Any]:
    milliseconds = {f"{model}_ms": 1000 * seconds[model] for model in _MODELS}
    return {"data": data, "work": work, **milliseconds, "speedup": seconds["old"] / seconds["new"]}
