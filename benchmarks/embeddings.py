"""What a catalog of 100,000 embeddings adds to default training on 10M ratings, within 4 GB."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet

from benchmarks.harness import CFSQL, THREADS, measure_command
from benchmarks.synthetic import SHAPES, generate_split
from cfsql.db.arrow import build_arrow_table

CATALOG_SIZE, EMBEDDING_WIDTH, TOPIC_COUNT = 100_000, 384, 300


def run() -> Iterator[dict[str, Any]]:
    rating_count, user_count, few_items = SHAPES["10m"]
    with tempfile.TemporaryDirectory() as directory:
        catalog, model = Path(directory, "items.parquet"), Path(directory, "m.duckdb")
        write_catalog(catalog)
        for rated_count in (CATALOG_SIZE * 9 // 10, few_items):
            source = generate_split(rating_count, user_count, rated_count) / "train.parquet"
            limits = ["--memory-limit", "4GB", "--threads", THREADS]
            train = partial(measure_command, *CFSQL, "train", source, model, *limits, repeats=1)
            without, with_items = train(), train("--items", catalog)
            yield {
                "rated_items": rated_count,
                "seconds_without": without["seconds"],
                **with_items,
                "ratio": with_items["seconds"] / without["seconds"],
            }


def write_catalog(path: Path) -> None:
    """Write embeddings that are each a random topic's vector plus noise."""
    random = np.random.default_rng(0)
    topics = random.standard_normal((TOPIC_COUNT, EMBEDDING_WIDTH), np.float32)
    embeddings = random.standard_normal((CATALOG_SIZE, EMBEDDING_WIDTH), np.float32)
    embeddings += topics[random.integers(TOPIC_COUNT, size=CATALOG_SIZE)]
    item_ids = np.arange(1, CATALOG_SIZE + 1)
    pyarrow.parquet.write_table(build_arrow_table(item_id=item_ids, embedding=embeddings), path)
