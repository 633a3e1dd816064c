"""A part of a store or of a partitioned directory is read in the same way as all of it."""

from datetime import datetime

import duckdb
import pyarrow
import pyarrow.parquet
import pytest

import cfsql

pytestmark = pytest.mark.slow


def fetch_stored(store, columns):
    return (
        duckdb.connect().sql(f"SELECT {columns} FROM '{store}/*.parquet' ORDER BY ALL").fetchall()
    )


def test_store_erasures_apply_to_parts_passed_as_files(tmp_path):
    source, target = tmp_path / "source", tmp_path / "target"
    for store in (source, target):
        cfsql.load(pyarrow.table({"user_id": [1, 2], "item_id": [7, 8]}), store)
    cfsql.forget(source, [2])
    cfsql.load(sorted(source.glob("*.parquet")), target)
    assert fetch_stored(target, "DISTINCT user_id") == [(1,)]


def test_single_partition_retains_keys_of_first_source(tmp_path):
    def write_partition(day, event, user):
        directory = tmp_path / f"logs/date=2024-05-0{day}/event={event}"
        directory.mkdir(parents=True)
        rows = pyarrow.table({"user_id": [user], "item_id": [7]})
        pyarrow.parquet.write_table(rows, directory / "0.parquet")
        return directory

    write_partition(1, "view", 1)
    write_partition(1, "purchase", 2)
    cfsql.load(tmp_path / "logs", tmp_path / "store")
    cfsql.load(write_partition(2, "refund", 3), tmp_path / "store")
    last_row = fetch_stored(tmp_path / "store", "user_id, timestamp, event")[-1]
    assert last_row == (3, datetime(2024, 5, 2), "refund")


def test_guest_id_is_detected_beside_a_bot_and_variant_ids_are_not_split(tmp_path):
    users = ["guest"] * 600 + ["bot"] * 500 + [f"u{index % 60}" for index in range(600)]
    items = [f"{100 + index % 40}" + f"|{900 + index % 7}" * (index % 2) for index in range(1700)]
    cfsql.load(pyarrow.table({"user_id": users, "item_id": items}), tmp_path / "store")
    expected = sorted(row for row in zip(users, items, strict=True) if row[0] != "guest")
    assert fetch_stored(tmp_path / "store", "user_id, item_id") == expected
