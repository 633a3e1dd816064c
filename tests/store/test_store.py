"""Loading into a store, and reading its current and earlier formats."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cfsql import forget, train, update
from cfsql.db.connection import RuntimeOptions
from cfsql.db.workspace import open_workspace
from cfsql.errors import CfsqlError
from cfsql.sources import ReadOptions, stage_ratings
from cfsql.sources.deduplication import Batch
from cfsql.sources.erasure import ErasureKey, ErasureRecord
from cfsql.sources.store_format import LOCK_FILE, Part, is_store, lock_for_read
from cfsql.store import LoadResult, load
from tests.support import posix_only

FORMAT_1_STORE = Path(__file__).parent / "format-1"


def stage_store(store):
    with open_workspace(RuntimeOptions()) as workspace:
        staged = stage_ratings(workspace, store, ReadOptions())
        query = f"SELECT user_id, item_id, rating, timestamp FROM {staged.events} ORDER BY position"
        return staged, workspace.con.sql(query).fetchall()


@pytest.mark.slow
def test_load_appends_batches_and_skips_a_retry(store, write_batch, read_with_duckdb, caplog):
    first, second = write_batch((1, "a", 5), (1, "", 2)), write_batch((1, "a", 3))
    assert not is_store(store)
    assert load(first, store) == LoadResult(rows=1, skipped_batches=0, total_rows=1)
    assert load([first, second], store) == LoadResult(rows=1, skipped_batches=1, total_rows=2)
    assert load(second, store) == LoadResult(rows=0, skipped_batches=1, total_rows=2)
    assert "no new rows" in caplog.text
    assert read_with_duckdb(store) == [(1, "a", 5), (1, "a", 3)]
    assert pq.read_table(store).column_names == ["user_id", "item_id", "rating", "timestamp"]
    assert is_store(store)


def test_one_invalid_file_prevents_all_writes(store, write_batch):
    with pytest.raises(CfsqlError, match="'five'"):
        load([write_batch((1, 1, 5)), write_batch((1, 2, "five"))], store)
    assert not store.exists()


def test_directory_with_other_files_is_rejected(tmp_path, write_batch):
    with pytest.raises(CfsqlError, match="is not a store"):
        load(write_batch((1, 1, 5)), tmp_path)
    with pytest.raises(CfsqlError, match="is not a store"):
        forget(tmp_path, [1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("users", "expected"),
    [
        ([pa.array([7], pa.int32()), [4294967297]], [7, 4294967297]),
        ([[7], ["007"], [8]], ["7", "007", "8"]),
        ([[7.0], [8]], [7, 8]),
        ([[8], [7.5], [9.0]], ["8", "7.5", "9"]),
        ([[-1], pa.array([2**64 - 1], pa.uint64())], ["-1", str(2**64 - 1)]),
    ],
)
def test_id_type_widens_without_loss(store, read_with_duckdb, users, expected):
    for user in users:
        load(pa.table({"user": user, "item": [1]}), store)
    assert [row[0] for row in read_with_duckdb(store)] == expected


@pytest.mark.slow
def test_id_remains_one_user_when_widened_to_text(store, write_batch, read_with_duckdb):
    load(write_batch(("17850.0", 1, 5)), store)
    load(write_batch(("17850.0", 2, 5), ("guest", 2, 5)), store)
    assert [row[0] for row in read_with_duckdb(store)] == ["17850", "17850", "guest"]
    assert forget(store, ["17850.0"]) == 1
    assert read_with_duckdb(store) == [("guest", 2, 5)]


def test_non_parquet_id_types_round_trip(store):
    with duckdb.connect() as con:
        con.execute("CREATE TABLE t AS SELECT (1::HUGEINT << 100) + 1 user_id, uuid() item_id")
        load("t", store, con=con)
        assert [row[:2] for row in stage_store(store)[1]] == con.table("t").fetchall()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("header", "row", "options", "feedback"),
    [
        ("user,item", (1, 1), {}, "implicit"),
        ("user,item,plays", (1, 1, 3), {}, "implicit"),
        ("user,item,rating", (1, 1, 3), {"feedback": "binary"}, "binary"),
        ("user,item,rating", (1, 1, 3), {}, "explicit"),
    ],
)
def test_feedback_type_of_first_batch_is_stored(store, write_batch, header, row, options, feedback):
    load(write_batch(row, header=header), store, **options)
    load(write_batch((2, 2, 2), header=""), store)
    assert (
        stage_store(store)[0].feedback == stage_store(f"{store}/*.parquet")[0].feedback == feedback
    )


@pytest.mark.parametrize(
    ("first", "second", "value"),
    [("stars", "plays", 3), ("plays", "stars", 3), ("stars", "value", 660)],
)
def test_other_feedback_type_is_rejected(
    store, write_batch, read_with_duckdb, first, second, value
):
    load(write_batch((1, 1, 3), header=f"user,item,{first}"), store)
    with pytest.raises(CfsqlError, match="a separate store"):
        load(write_batch((2, 2, value), header=f"user,item,{second}"), store)
    assert read_with_duckdb(store) == [(1, 1, 3)]


@pytest.mark.slow
def test_extended_last_part_preserves_row_order_and_batches(
    store, write_batch, read_with_duckdb, monkeypatch
):
    part_limit = 2
    monkeypatch.setattr("cfsql.store.MIN_PARTS_TO_EXTEND", part_limit)
    files = [write_batch((n, n, 1), (0, n, 2)) for n in range(1, part_limit + 4)]
    load(files[0], store)
    model = train(duckdb.connect(), store, algorithm="popular")
    update(model, files[4])
    for path in files[1:]:
        load(path, store)
    assert len(list(store.glob("*.parquet"))) == part_limit
    rows = [row for n in range(1, len(files) + 1) for row in ((n, n, 1), (0, n, 2))]
    assert read_with_duckdb(store) == rows
    assert load(files[3], store).rows == 0

    assert forget(store, [0, 2]) == 2
    update(model, store)
    counts = dict(model.view("ratings").filter("user_id > 0").select("user_id, events").fetchall())
    assert counts == dict.fromkeys([1, *range(3, len(files) + 1)], 1)


@pytest.mark.slow
def test_concurrent_loads_all_succeed(store, write_batch, read_with_duckdb):
    files = [write_batch((user, 1, 5)) for user in (1, 2, "x", 4)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda path: load(path, store, threads=1), files * 2))
    assert sorted(row[0] for row in read_with_duckdb(store)) == ["1", "2", "4", "x"]


@pytest.mark.slow
def test_snapshot_survives_a_rewrite(store, write_batch):
    load(write_batch((1, 1, 5), (2, 2, 3)), store)
    with open_workspace(RuntimeOptions()) as workspace:
        staged = stage_ratings(workspace, store, ReadOptions())
        forget(store, [1])
        assert len(workspace.con.table(staged.events).fetchall()) == 2


@pytest.mark.slow
def test_erased_user_is_absent_from_file_bytes_after_reload(store, write_batch, read_with_duckdb):
    first = write_batch(("Zebedee", 1, 5), ("ann", 1, 4))
    load(first, store)
    load(write_batch(("Zebedee", 2, 5)), store)

    def count_files_with_id():
        return sum(b"Zebedee" in path.read_bytes() for path in store.rglob("*"))

    assert count_files_with_id() == 2
    assert forget(store, ["Zebedee", "nobody"]) == 1
    load(first, store)
    assert (count_files_with_id(), read_with_duckdb(store)) == (0, [("ann", 1, 4)])


@pytest.mark.slow
def test_fully_erased_store_accepts_new_rows(store, write_batch, read_with_duckdb):
    load(write_batch((7, 1, 5), (8, 1, 4)), store)
    assert forget(store, ["7.0", 8]) == 2
    assert read_with_duckdb(store) == []
    assert load(write_batch((9, 1, 5)), store).total_rows == stage_store(store)[0].row_count == 1


@pytest.mark.slow
@posix_only
def test_rewrite_preserves_part_permissions(store, write_batch):
    load(write_batch((1, 1, 5), (2, 2, 3)), store)
    next(store.glob("*.parquet")).chmod(0o600)
    forget(store, [1])
    assert [path.stat().st_mode & 0o777 for path in store.glob("*.parquet")] == [0o600]


@pytest.mark.slow
def test_format_1_store_is_readable_and_appendable(store, write_batch, tmp_path):
    shutil.copytree(FORMAT_1_STORE, store)
    staged, rows = stage_store(store)
    assert staged.feedback == "implicit"
    assert rows == [(1, "007", 3, datetime(2024, 1, 31)), (2, "7", 12, None)]
    retried = write_batch((2, 7, 12), header="user,item,plays")
    assert load([retried, write_batch((3, "x", 1), header="user,item,plays")], store) == LoadResult(
        rows=1, skipped_batches=1, total_rows=3
    )


def test_format_2_store_retains_event_types_and_erasures(store, write_batch):
    shutil.copytree(FORMAT_1_STORE.with_name("format-2"), store)
    header = "user,item,event,timestamp"
    existing, erased = (1, "007", "view", "2024-01-31 09:00:01"), (5, "y", "view", "2024-02-02")
    new = (3, "x", "cart", "2024-02-03 08:00:00")
    assert load(write_batch(existing, erased, new, header=header), store).rows == 1
    assert pq.read_table(store, columns=["user_id", "item_id", "event"]).to_pydict() == {
        "user_id": [1, 2, 3],
        "item_id": ["007", "x", "x"],
        "event": ["view", "purchase", "cart"],
    }


def test_footer_has_stable_keys(tmp_path):
    part = Part(
        path=tmp_path,
        feedback="implicit",
        feedback_basis="columns",
        id_types={"user": "BIGINT", "item": "VARCHAR"},
        batches=(Batch(fingerprint="rows-1f", row_count=2),),
        columns=("rating", "timestamp", "event"),
        detected_format={"columns": {"user": "who"}},
        erasures=ErasureRecord({ErasureKey(salt="ab", digest="cd", verbatim=True): "2024-01-01"}),
    )
    expected = {
        "format": 3,
        "feedback": "implicit",
        "feedback_from": "columns",
        "id_types": {"user": "BIGINT", "item": "VARCHAR"},
        "batches": [["rows-1f", 2]],
        "columns": ["rating", "timestamp", "event"],
        "detected_format": {"columns": {"user": "who"}},
        "erasures": [["ab", "cd", True, "2024-01-01"]],
    }
    assert part.to_json() == expected
    assert Part.from_json(tmp_path, expected) == part


def add_footer_keys(part, **keys):
    table = pq.read_table(part)
    footer = json.loads(pq.read_metadata(part).metadata[b"cfsql"]) | keys
    pq.write_table(table.replace_schema_metadata({"cfsql": json.dumps(footer)}), part)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda part: add_footer_keys(part, added=1), r"does not know: added\.\nUpgrade"),
        (lambda part: add_footer_keys(part, format=99), "has format 99.*Upgrade"),
        (lambda part: part.write_bytes(part.read_bytes()[:-30]), "is damaged"),
        (lambda part: pq.write_table(pa.table({"a": [1]}), part), "is damaged"),
        (lambda part: shutil.copy(part, part.parent / "other.parquet"), "not one of its parts"),
    ],
)
def test_newer_or_damaged_store_raises_specific_error(store, write_batch, corrupt, message):
    load(write_batch((1, 1, 5)), store)
    corrupt(next(store.glob("*.parquet")))
    for action in (
        stage_store,
        lambda s: load(write_batch((2, 2, 2)), s),
        lambda s: forget(s, [1]),
    ):
        with pytest.raises(CfsqlError, match=message):
            action(store)


@posix_only
def test_reader_without_lock_detects_a_writer(store, write_batch):
    load(write_batch((1, "a", 5), (2, "a", 3)), store)
    (store / LOCK_FILE).unlink()
    with pytest.raises(CfsqlError, match="written to while"), lock_for_read(store):
        forget(store, [2])
