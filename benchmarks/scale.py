"""`cfsql train` with no options but --memory-limit 4GB, on 1M, 10M and 100M synthetic ratings."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import CFSQL, THREADS, get_split_directory, measure_command
from benchmarks.synthetic import SHAPES


def run() -> Iterator[dict[str, Any]]:
    for name in SHAPES:
        with tempfile.TemporaryDirectory() as directory:
            source, model = get_split_directory(name) / "train.parquet", Path(directory, "m.duckdb")
            limits = ["--memory-limit", "4GB", "--threads", THREADS]
            row = measure_command(*CFSQL, "train", source, model, *limits, repeats=1)
            yield {"data": name, **row, "model_mb": model.stat().st_size // 10**6}
