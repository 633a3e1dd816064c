"""Skewed synthetic ratings with a popularity long tail and clusters of preferences."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyarrow.parquet

SHAPES = {
    "1m": (1_000_000, 10_000, 4_000),
    "10m": (10_000_000, 70_000, 10_000),
    "100m": (100_000_000, 1_000_000, 100_000),
}
CACHE_DIRECTORY = Path(tempfile.gettempdir()) / "cfsql-benchmarks"
_CLUSTER_COUNT = 50
_USERS_PER_PART = 20_000


def generate_split(rating_count: int, user_count: int, item_count: int, seed: int = 0) -> Path:
    """Return a directory with train.parquet of about `rating_count` rows, and test.parquet of 1/9."""
    directory = CACHE_DIRECTORY / f"synthetic-{rating_count}-{user_count}-{item_count}-{seed}"
    if not (directory / "done").exists():
        directory.mkdir(parents=True, exist_ok=True)
        _write_split(
            directory, rating_count * 10 // 9, user_count, item_count, np.random.default_rng(seed)
        )
        (directory / "done").touch()
    return directory


def build_training_inputs(
    algorithm: str, table: str, category_count: int
) -> tuple[str, dict[str, Any]]:
    """Return a source and options for `table`, with any attributes or times that `algorithm` needs."""
    source, options = f"FROM {table}", {"algorithm": algorithm}
    if algorithm == "content":
        options["items"] = (
            f"SELECT DISTINCT item_id, 'kind ' || hash(item_id) % {category_count} AS kind {source}"
        )
    if algorithm == "sequence":
        day = "DATE '2024-01-01' + CAST(hash(user_id, item_id) % 730 AS INTEGER)"
        source = f"SELECT *, {day} AS timestamp {source}"
    return source, options


def _write_split(
    directory: Path, rating_count: int, user_count: int, item_count: int, rng: np.random.Generator
) -> None:
    activity = rng.lognormal(sigma=1.0, size=user_count)
    rating_counts = (
        np.clip(activity * rating_count / activity.sum(), 1, item_count // 2).round().astype(int)
    )
    item_bias, item_ids = rng.normal(0, 0.5, item_count), rng.permutation(item_count) + 1
    schema = pyarrow.schema({"user_id": "int64", "item_id": "int64", "rating": "float64"})
    with (
        pyarrow.parquet.ParquetWriter(directory / "train.parquet", schema) as train,
        pyarrow.parquet.ParquetWriter(directory / "test.parquet", schema) as test,
    ):
        for start in range(0, user_count, _USERS_PER_PART):
            user, item, is_preferred = _draw_pairs(
                rating_counts[start : start + _USERS_PER_PART], item_count, rng
            )
            user_bias = rng.normal(0, 0.4, _USERS_PER_PART)[user]
            rating = (
                3.1
                + 0.8 * is_preferred
                + item_bias[item]
                + user_bias
                + rng.normal(0, 0.7, len(user))
            )
            rows = pyarrow.table(
                [user + start + 1, item_ids[item], rating.round().clip(1, 5)], schema=schema
            )
            is_test = rng.random(len(rows)) < 0.1
            train.write_table(rows.filter(~is_test), row_group_size=122_880)
            test.write_table(rows.filter(is_test), row_group_size=122_880)


def _draw_pairs(
    rating_counts: np.ndarray, item_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """Return distinct, shuffled pairs: the user, the item, and whether the user prefers its cluster.

    Popularity falls as 1 / rank. Each user prefers 3 clusters, from which 60% of draws come.
    """
    user_clusters = rng.integers(_CLUSTER_COUNT, size=(len(rating_counts), 3))
    user = np.repeat(np.arange(len(rating_counts)), rating_counts * 2)
    offset = item_count / 200
    item = (offset * (1 + item_count / offset) ** rng.random(len(user)) - offset).astype(int)
    cluster = user_clusters[user, rng.integers(3, size=len(user))]
    item = (
        np.where(
            rng.random(len(user)) < 0.6, item // _CLUSTER_COUNT * _CLUSTER_COUNT + cluster, item
        )
        % item_count
    )
    user, item = np.divmod(np.unique(user * item_count + item), item_count)
    selected = rng.permutation(
        np.flatnonzero(rng.random(len(user)) < (rating_counts / np.bincount(user))[user])
    )
    user, item = user[selected], item[selected]
    return user, item, (user_clusters[user] == item[:, None] % _CLUSTER_COUNT).any(axis=1)
