"""Training on Spark applies the erasures of the replaced model and of a store."""

from datetime import UTC, datetime, timedelta

import pyarrow
import pytest

import cfsql
from tests.erasure.inspection import ID_ONLY, read_file_rows

pytestmark = pytest.mark.slow


def test_training_drops_events_of_erased_users(spark, tmp_path, caplog):
    path, store, now = tmp_path / "picks.duckdb", tmp_path / "store", datetime.now(UTC)
    events = pyarrow.table(
        {
            "user_id": [1, 2, 2, 3],
            "item_id": ["a", "early", "late", "a"],
            "timestamp": [now + timedelta(hours=hours) for hours in (-1, 23, 25, -2)],
        }
    )
    cfsql.train(None, events, path=path, algorithm="popular").close()
    cfsql.forget(path, [2])
    cfsql.load(events, store)
    cfsql.forget(store, [3])

    caplog.set_level("INFO", "cfsql")
    users = pyarrow.table({"user_id": [1, 2, 3, 4], "age": [20, 30, 40, 50]})
    cfsql.train(None, store, path=path, spark=spark, users=users, algorithm="popular").close()
    rows = {row for row in read_file_rows(path) if row[0] in ("2", "3")}
    assert rows == {("2", "late"), ("2", ID_ONLY)}
    assert "2 users, 2 items; users= adds 1." in caplog.text
