"""The time of the hyperparameter search and of updates, each compared with a fit."""

import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import duckdb

import cfsql
from benchmarks.harness import (
    THREADS,
    get_data_path,
    get_split_directory,
    measure_interleaved,
    measure_median,
)
from benchmarks.trial import open_trial

CATALOG_TABLES = """
    CREATE TABLE products AS
    SELECT StockCode AS item_id, mode(trim(Description)) AS title, median(UnitPrice) AS price
    FROM lines WHERE CustomerID IS NOT NULL GROUP BY StockCode;
    CREATE TABLE new_products AS
    SELECT 'new ' || item_id AS item_id, title, price FROM products ORDER BY hash(item_id) LIMIT 100
"""


def run() -> Iterator[dict[str, Any]]:
    yield _measure_search("ml-1m", 3)
    yield _measure_search("10m", 1)
    yield _measure_update("10m")
    yield _measure_catalog_update()


def _measure_search(name: str, repeats: int) -> dict[str, Any]:
    """Time a fit of als with no options, minus a fit with the options that it chose."""
    with open_trial(name) as trial:
        with_search, manifest = measure_median(lambda: trial.fit(algorithm="als"), repeats)
        fit = trial.measure_fit(repeats, algorithm="als", **manifest.options)
    return {
        "data": name,
        "work": "choosing the defaults",
        "seconds": with_search - fit,
        "fit_seconds": fit,
    }


def _measure_update(name: str) -> dict[str, Any]:
    """Time `update` with 1% more ratings, spread over all users, and `train`, from file to file."""
    train, test = (get_split_directory(name) / f"{part}.parquet" for part in ("train", "test"))
    with tempfile.TemporaryDirectory() as directory:
        trained, updated, batch = (
            Path(directory, file) for file in ("a.duckdb", "b.duckdb", "new.parquet")
        )
        duckdb.read_parquet(str(test)).filter("hash(user_id, item_id) % 100 < 9").to_parquet(
            str(batch)
        )
        retrain, _ = measure_median(
            lambda: cfsql.train(None, train, path=trained, threads=THREADS).close(), 1
        )
        seconds, _ = measure_median(
            lambda: cfsql.update(shutil.copy(trained, updated), batch, threads=THREADS)
        )
    return {"data": name, "work": "update with 1% more", "seconds": seconds, "fit_seconds": retrain}


def _measure_catalog_update() -> dict[str, Any]:
    """Compare the CPU time of `update` with 100 new items alone and of `train`, on Online Retail."""
    source = get_data_path("online-retail/online-retail.csv.gz")
    with tempfile.TemporaryDirectory() as directory, duckdb.connect() as con:
        con.read_csv(str(source), dtype={"StockCode": "VARCHAR"}).create("lines")
        con.execute(CATALOG_TABLES)
        path = Path(directory, "shop.duckdb")

        def train() -> None:
            cfsql.train(con, source, path=path, items="products", threads=THREADS).close()

        def update() -> None:
            cfsql.update(path, con=con, items="new_products", threads=THREADS)

        # Each round trains first, so that the items are new in each update.
        seconds = measure_interleaved(
            {
                "train": lambda: _measure_cpu_seconds(train),
                "update": lambda: _measure_cpu_seconds(update),
            }
        )
    return {
        "data": "online-retail",
        "work": "update with 100 new items",
        "cpu_seconds": seconds["update"],
        "fit_cpu_seconds": seconds["train"],
        "ratio": seconds["update"] / seconds["train"],
    }


def _measure_cpu_seconds(function: Callable[[], None]) -> float:
    start = time.process_time()
    function()
    return time.process_time() - start
