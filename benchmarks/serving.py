"""Latency of a model file: every call of every algorithm, through SQL, Python and the CLI.

SQL is timed on a stock DuckDB connection, beside SELECT 1. The CLI is timed as a process,
beside one that only imports DuckDB. Times are in milliseconds.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import duckdb

import cfsql
from benchmarks.harness import CFSQL, THREADS, get_split_directory, measure_command, measure_median
from benchmarks.synthetic import build_training_inputs, generate_split
from cfsql.algorithms import ALGORITHMS

CALLS = {
    "select_1": "SELECT 1",
    "recommend": "FROM m.recommend(42)",
    "with_a_rule": "FROM m.recommend(42, excluding := [1])",
    "among": "FROM m.recommend(42, among := (SELECT list(item_id) FROM m.items WHERE item_id % 2 = 0))",
    "with_recent": "FROM m.recommend(42, recent := [1, 260, 1196])",
    "recommend_given": "FROM m.recommend_given([1, 260, 1196])",
    "predict": "SELECT m.predict(42, 260)",
    "similar_items": "FROM m.similar_items(260)",
    "similar_users": "FROM m.similar_users(42)",
    "reasons": "FROM m.reasons(42, 260)",
}
_FAST_OPTIONS = {
    "regularization": 30,
    "iterations": 2,
}  # what is fitted does not change these times
_OPTIONS = dict.fromkeys(("auto", "als", "bpmf", "hybrid"), _FAST_OPTIONS) | {
    "ease": {"regularization": 400}
}


def run() -> list[dict[str, Any]]:
    ratings = get_split_directory("ml-1m") / "train.parquet"
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "m.duckdb")
        # The default comes last, so that the commands are timed on it.
        for algorithm in sorted(ALGORITHMS, key=lambda name: name == "auto"):
            source, options = build_training_inputs(algorithm, f"'{ratings}'", category_count=20)
            options |= _OPTIONS.get(algorithm, {})
            cfsql.train(duckdb.connect(), source, path=path, **options).close()
            batch = measure_command(*CFSQL, "recommend", path, "--all", "--memory-limit", "500MB")
            batch_row = {"cli_all": 1000 * batch["seconds"], "cli_all_peak_mb": batch["peak_mb"]}
            rows.append({"model": algorithm} | _measure_calls(path) | batch_row)
        rows += _measure_commands(path) + _measure_all_users(path)
        many_users = generate_split(5_000_000, 1_000_000, 3_700) / "train.parquet"
        cfsql.train(None, many_users, path=path, algorithm="als", **_FAST_OPTIONS).close()
        rows.append({"model": "als, a million users"} | _measure_calls(path))
    return rows


def _measure_milliseconds(function: Any, repeats: int) -> float:
    return 1000 * measure_median(function, repeats)[0]


def _measure_calls(path: Path) -> dict[str, float]:
    with duckdb.connect(config={"threads": THREADS}) as con:
        model = cfsql.attach(con, path)
        row = {
            name: _measure_milliseconds(lambda q=query: con.execute(q).fetchall(), 41)
            for name, query in CALLS.items()
        }
        row["python_recommend"] = _measure_milliseconds(lambda: model.recommend(42).fetchall(), 15)
        if len(model.view("users")) < 10_000:
            row["recommend_all"] = _measure_milliseconds(
                lambda: model.recommend_all().to_arrow_table(), 1
            )
    return row


def _measure_commands(path: Path) -> list[dict[str, Any]]:
    commands = {
        "python: import duckdb": [sys.executable, "-c", "import duckdb"],
        "python: import duckdb, typer": [sys.executable, "-c", "import duckdb, typer"],
        "cfsql --help": [*CFSQL, "--help"],
        "cfsql recommend": [*CFSQL, "recommend", path, 42],
        "cfsql recommend --all": [*CFSQL, "recommend", path, "--all"],
        "cfsql predict": [*CFSQL, "predict", path, 42, 260],
        "cfsql similar": [*CFSQL, "similar", path, "--item", 260],
        "cfsql reasons": [*CFSQL, "reasons", path, 42, 260],
        "cfsql info": [*CFSQL, "info", path],
        "cfsql sql": [*CFSQL, "sql", "--model", path, CALLS["recommend"]],
    }
    return [
        {"work": name, "ms": 1000 * measure_command(*arguments, repeats=7)["seconds"]}
        for name, arguments in commands.items()
    ]


def _measure_all_users(path: Path) -> list[dict[str, Any]]:
    among = "among := (SELECT list(item_id) FROM (FROM m.items ORDER BY hash(item_id) LIMIT 2000))"
    queries = {
        "recommend_for, all users": "'m.users'",
        "the same, among 2,000 items": f"'m.users', {among}",
    }
    with cfsql.open_model(path, threads=THREADS) as model:
        return [
            {
                "work": name,
                "ms": _measure_milliseconds(
                    model.con.sql(f"FROM m.recommend_for({arguments})").to_arrow_table, 3
                ),
            }
            for name, arguments in queries.items()
        ]
