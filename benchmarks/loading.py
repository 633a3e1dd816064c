"""Time `load` beside DuckDB's own COPY of the same CSV to Parquet."""

import tempfile
import time
from pathlib import Path

import duckdb

from cfsql.db.templates import format_literal
from cfsql.store import load

_NUMBERS = "hash(row, 1) % 200000 AS user_id, hash(row, 2) % 30000 AS item_id"
_TEXTS = "'U' || hash(row, 1) % 200000 AS user_id, 'B' || hash(row, 2) % 30000 AS item_id"
_SECONDS = "CAST(1500000000 + hash(row, 4) % 200000000 AS BIGINT)"
FILES = {
    "integer ids, Unix times": (_NUMBERS, _SECONDS),
    "text ids, ISO times": (_TEXTS, f"make_timestamp({_SECONDS} * 1000000)"),
}


def run(row_count: int = 10_000_000, repeats: int = 3) -> list[dict[str, object]]:
    """Return a row for each of FILES, with the fastest of `repeats` runs of each contender."""
    return [_measure_file(file_name, row_count, repeats) for file_name in FILES]


def _measure_file(file_name: str, row_count: int, repeats: int) -> dict[str, object]:
    ids, time_value = FILES[file_name]
    copies, loads = [], []
    with tempfile.TemporaryDirectory() as directory, duckdb.connect() as con:
        source, copy = Path(directory, "ratings.csv"), Path(directory, "copy.parquet")
        con.execute("SET enable_progress_bar = false")
        con.execute(
            f"COPY (SELECT {ids}, (1 + hash(row, 3) % 10) / 2 AS rating, {time_value} AS timestamp"
            f" FROM range({row_count}) AS numbers(row)) TO {format_literal(source)}"
        )
        for repeat in range(repeats):
            started = time.perf_counter()
            con.execute(f"COPY (FROM read_csv({format_literal(source)})) TO {format_literal(copy)}")
            copied = time.perf_counter()
            loaded = load(source, Path(directory, f"store{repeat}"))
            copies.append(copied - started)
            loads.append(time.perf_counter() - copied)
    return {
        "file": file_name,
        "rows": loaded.rows,
        "DuckDB COPY (s)": round(min(copies), 2),
        "cfsql load (s)": round(min(loads), 2),
        "ratio": round(min(loads) / min(copies), 2),
    }
