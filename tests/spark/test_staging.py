"""A source on Spark gets the checks that it gets on one machine."""

from datetime import datetime, timedelta

import pyarrow
import pyarrow.parquet
import pytest

from cfsql import CfsqlError
from cfsql.sources import ReadOptions
from cfsql.sources.columns import profile

pytestmark = pytest.mark.slow


def test_staging_validates_columns_placeholder_ids_and_times(
    cluster, tmp_path, monkeypatch, caplog
):
    from cfsql.spark.source import open_source
    from cfsql.spark.staging import stage_source

    monkeypatch.setattr(profile, "FIRST_ROWS", 100)
    indexes = range(300)
    times = [datetime(2024, 1, 1) + timedelta(days=index) for index in indexes]
    columns = {
        "item_id": indexes,
        "customer_id": [index // 10 if index % 2 else 0 for index in indexes],
        "sku": [f"s{index % 23}" for index in indexes],
        "event": ["view", "view", "purchase"] * 100,
        "quantity": [None, None, 2] * 100,
        "created_at": [*times[:-1], datetime(2099, 1, 1)],
    }
    path = tmp_path / "orders.parquet"
    pyarrow.parquet.write_table(pyarrow.table(columns), path)
    source = open_source(cluster, path, ReadOptions())
    with pytest.raises(CfsqlError, match=r"user 29 and item s0 .*\n.*missing='2099-01-01'"):
        stage_source(cluster, source, ReadOptions())

    stage_source(cluster, source, ReadOptions(missing=("2099-01-01",)))

    events = cluster.session.table("events").select("user_id", "item_id", "rating").collect()
    assert sorted(map(tuple, events)) == sorted(
        (index // 10, f"s{index % 23}", 2 if index % 3 == 2 else 1) for index in range(11, 300, 2)
    )
    assert "left out 155 rows with no customer_id" in caplog.text
