"""Simulated sales, with or without a trend."""

import numpy as np
import pyarrow


def make_sales(*, trending, seed=0):
    """Return 4,000 purchases in 200 days. With a trend, item d sells for a few days after day d."""
    rng = np.random.default_rng(seed)
    days = np.sort(rng.uniform(0, 200, 4000))
    offsets = rng.geometric(0.04, len(days))
    items = np.maximum(days.astype(int) - offsets // 3, 0) if trending else offsets
    times = np.datetime64("2025-01-01", "us") + (days * 86400).astype("timedelta64[s]")
    users = rng.integers(2000, size=len(days))
    return pyarrow.table({"user_id": users, "item_id": items, "timestamp": times})
