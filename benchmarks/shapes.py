"""Every Python call, for every algorithm, on small data and on extreme shapes.

Each is timed once, in seconds, with no options. Calls on many rows get 500 test pairs. The commands
add their start-up to these (see serving). An algorithm that rejects a shape has an empty row.
"""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import duckdb

import cfsql
from benchmarks.harness import THREADS, measure_median, measure_seconds
from benchmarks.synthetic import build_training_inputs, generate_split
from cfsql.algorithms import ALGORITHMS

_DEFAULT_SIZE = (200_000, 3_000, 1_500)
# Each shape's ratings, users and items, and a query over them.
SHAPES = {
    "small": ((10_000, 300, 200), "FROM ratings"),
    "text ids": (
        _DEFAULT_SIZE,
        "SELECT md5(user_id::VARCHAR) AS user_id, 'SKU-' || item_id AS item_id, rating FROM ratings",
    ),
    "many items": ((200_000, 20_000, 200_000), "FROM ratings"),
    "one huge user": (
        _DEFAULT_SIZE,
        "FROM ratings UNION SELECT 0, range + 1500, 4 FROM range(50000)",
    ),
}


def run() -> Iterator[dict[str, Any]]:
    for shape, (size, query) in SHAPES.items():
        with duckdb.connect() as con, tempfile.TemporaryDirectory() as directory:
            for part in ("train", "test"):
                con.read_parquet(str(generate_split(*size) / f"{part}.parquet")).create_view(
                    "ratings"
                )
                con.sql(query).create(part)
            for algorithm in ALGORITHMS:
                seconds = {}
                with suppress(cfsql.CfsqlError):
                    seconds = _measure_all_calls(con, algorithm, Path(directory, "m.duckdb"))
                yield {"shape": shape, "algorithm": algorithm} | seconds


def _measure_all_calls(con: Any, algorithm: str, path: Path) -> dict[str, float]:
    source, options = build_training_inputs(algorithm, "train", category_count=50)
    seconds, model = measure_median(
        lambda: cfsql.train(con, source, path=path, threads=THREADS, **options), 1
    )
    # The user and the item with the most ratings are the slowest to query.
    ((user, item),) = con.sql("SELECT mode(user_id), mode(item_id) FROM train").fetchall()
    tests, _ = build_training_inputs(algorithm, "test", category_count=50)
    test = con.sql(tests).order("hash(user_id, item_id)").limit(500).to_arrow_table()
    calls = {
        "recommend": lambda: model.recommend(user).fetchall(),
        "recommend_given": lambda: model.recommend_given([item]).fetchall(),
        "similar_items": lambda: model.similar_items(item).fetchall(),
        "similar_users": lambda: model.similar_users(user).fetchall(),
        "reasons": lambda: model.reasons(user, item).fetchall(),
        "predict": lambda: model.predict(user, item),
        "predict_for": lambda: model.predict_for(test).to_arrow_table(),
        "recommend_for": lambda: model.recommend_for(test).to_arrow_table(),
        "evaluate": lambda: cfsql.evaluate(model, test, threads=THREADS),
        "save": lambda: model.save(path.with_name("copy.duckdb")),
        "update": lambda: cfsql.update(model, test, threads=THREADS),
        "forget": lambda: cfsql.forget(model, [user], threads=THREADS),
    }
    with model:
        return {"train": seconds} | {name: measure_seconds(call) for name, call in calls.items()}
