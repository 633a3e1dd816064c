"""Small synthetic data sets, and helpers that many tests share."""

import sys
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.compute
import pytest

ROOT = Path(__file__).parent.parent
CFSQL = [sys.executable, str(ROOT / "cli.py")]
posix_only = pytest.mark.skipif(
    sys.platform == "win32",
    reason="needs POSIX's modes, links, pipes or locks, or to replace a file that is open",
)


def parse_ratings(text):
    """Return text such as 'u: a=5 b=3; v: a=1' as a table with text IDs."""
    rows = [
        {"user_id": user.strip(), "item_id": item, "rating": float(rating)}
        for user, _, rated in (line.partition(":") for line in text.split(";"))
        for item, rating in (pair.split("=") for pair in rated.split())
    ]
    return pyarrow.Table.from_pylist(rows)


def make_clustered_ratings(users=60, items=40, seed=0):
    """Return ratings of 1 to 5 in three clusters. User u rates, and likes, mostly items i ≡ u (mod 3)."""
    random = np.random.default_rng(seed)
    user, item = (grid.ravel() for grid in np.meshgrid(np.arange(users) + 1, np.arange(items) + 1))
    is_same_cluster = user % 3 == item % 3
    rated = random.random(len(user)) < np.where(is_same_cluster, 0.6, 0.15)
    rating = np.where(
        is_same_cluster, random.integers(4, 6, len(user)), random.integers(1, 4, len(user))
    )
    return pyarrow.table({"user_id": user, "item_id": item, "rating": rating * 1.0}).filter(rated)


def add_step_column(rows):
    """Return `rows` with a column `step`, by which each user's higher values come later."""
    return rows.append_column("step", pyarrow.compute.rank(rows[2], tiebreaker="dense"))


def make_timestamped_ratings(users=60, items=40, seed=0):
    """Return `make_clustered_ratings` with one rating a day, in a random order."""
    rows = make_clustered_ratings(users, items, seed)
    days = np.random.default_rng(seed).permutation(len(rows))
    return rows.append_column(
        "timestamp", [np.datetime64("2020-01-01", "s") + days.astype("timedelta64[D]")]
    )


def make_repeated_ratings(user_count=60, item_count=40):
    """Return the rows of `make_timestamped_ratings`, and every seventh row again 36 hours earlier."""
    rows = make_timestamped_ratings(user_count, item_count)
    repeats = rows.take(np.arange(0, len(rows), 7))
    earlier = repeats["timestamp"].to_numpy() - np.timedelta64(36, "h")
    return pyarrow.concat_tables([repeats.set_column(3, "timestamp", [earlier]), rows])


def make_catalog(ids, genre_of=lambda position: position % 3):
    """Return an items table. By default its genres are the clusters of `make_clustered_ratings`."""
    positions = range(1, len(ids) + 1)
    return pyarrow.table(
        {
            "item_id": list(ids),
            "title": [f"Film {position}" for position in positions],
            "genre": [("drama", "comedy", "horror")[genre_of(position)] for position in positions],
            "year": [1980 + position * 7 % 40 for position in positions],
        }
    )


def fetch_column(relation, name="item_id"):
    return [row[name] for row in relation.to_dicts()]
