"""A later batch is read by its own values, or as the first source was where they are ambiguous."""

import json
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from cfsql.errors import CfsqlError
from cfsql.sources import ReadOptions
from cfsql.sources.parsing import merge_detected_formats
from cfsql.sources.ratings import read_ratings

pytestmark = pytest.mark.slow

EPOCH = datetime(1970, 1, 1)


@pytest.fixture
def workspace(shared_workspace):
    return shared_workspace


@pytest.fixture
def read_batch(workspace, write_file):
    """Return a function that reads the next batch as (user, item, rating, time) rows."""
    stored_format = None

    def read_next(source, **options):
        nonlocal stored_format
        source = write_file(source) if isinstance(source, str | bytes) else source
        tables = read_ratings(workspace, source, ReadOptions(**options), None, stored_format).tables
        stored_format = json.loads(json.dumps(merge_detected_formats(tables).to_json()))
        query = "SELECT user_id, item_id, rating, timestamp FROM {} WHERE usable ORDER BY position"
        return [row for t in tables for row in workspace.con.sql(query.format(t.view)).fetchall()]

    return read_next


@pytest.mark.parametrize(
    ("first", "options", "later", "expected"),
    [
        ("13/01/2026", {}, "01/02/2026", datetime(2026, 2, 1)),
        ("01.13.2026", {}, "01.02.2026", datetime(2026, 1, 2)),
        ("13/01/2026", {}, "01/13/2026", datetime(2026, 1, 13)),
        ("01022026", {"date_format": "%d%m%Y"}, "03022026", datetime(2026, 2, 3)),
        ("01/02/2026", {"date_format": "%d/%m/%Y"}, "2026-02-03", datetime(2026, 2, 3)),
        ("17", {}, "45322", EPOCH + timedelta(seconds=45322)),
        ("1706702400", {}, "45322", datetime(2024, 1, 31)),
    ],
)
def test_ambiguous_time_uses_stored_format(read_batch, first, options, later, expected):
    read_batch(f"user,item,date\n1,2,{first}\n", **options)
    assert read_batch(f"user,item,date\n1,2,{later}\n") == [(1, 2, 1, expected)]


@pytest.mark.parametrize(
    ("first", "options", "later", "expected"),
    [
        ("3,5", {}, "1.234", 1234),
        ("3.5", {}, "1,234", 1234),
        ("3,5", {}, "1.25", 1.25),
        ("3", {"decimal": "comma"}, "1,234", 1.234),
    ],
)
def test_ambiguous_number_uses_stored_decimal_mark(read_batch, first, options, later, expected):
    read_batch(f"user\titem\tqty\n1\t2\t{first}\n", **options)
    assert read_batch(f"user\titem\tqty\n1\t2\t{later}\n") == [(1, 2, expected, None)]


def test_format_detected_in_second_batch_applies_to_third(read_batch):
    read_batch("user,item,date\n1,2,2026-01-01\n")
    with pytest.raises(CfsqlError, match="date_format="):
        read_batch("user,item,date\n1,2,01/02/2026\n")
    read_batch(
        "user,item,date\n1,2,13/01/2026\n"
        + "0,2,\n" * 30
        + "".join(f"{n},2,\n" for n in range(2, 20))
    )
    assert read_batch("user,item,date\n0,2,\n1,2,01/02/2026\n") == [(1, 2, 1, datetime(2026, 2, 1))]


def test_guest_ids_are_counted_over_all_rows_and_files(read_batch, write_file):
    """No file has enough guest rows alone, and each placeholder hides the other from a top-2."""
    rows = "".join(f"{user},1\n" for user in [*range(1, 13), *[0] * 12, *["guest"] * 12])
    paths = [write_file(f"user,item\n{rows}", f"{day}.csv") for day in range(2)]
    assert [row[0] for row in read_batch(paths)] == [*range(1, 13)] * 2
    assert read_batch(pd.DataFrame({"user": [0.0, 5.0], "item": 1})) == [(5, 1, 1, None)]


def test_guest_id_after_the_first_rows_is_detected(read_batch):
    users = np.concatenate([np.arange(120_000) % 9000 + 1, np.full(200, -1)])
    assert len(read_batch(pd.DataFrame({"user_id": users, "item_id": users % 7 + 1}))) == 120_000


def test_stored_columns_survive_the_loss_of_another_column(read_batch):
    options = {"user_col": "visit", "rating_col": "none"}
    read_batch("user_id,visit,item,qty,ts\n1,7,2,5,1706702400\n", **options)
    assert read_batch("user_id,visit,item,qty\n1,8,2,5\n") == [(8, 2, 1, None)]


def test_positions_are_reused_unless_the_times_have_moved(read_batch):
    read_batch("2,1,4,1706702400\n", user_col=2, item_col=1)
    assert read_batch("20,10,4,1706702400\n") == [(10, 20, 4, datetime(2024, 1, 31, 12))]
    assert read_batch("20,10,1706702400,4\n") == [(20, 10, 4, datetime(2024, 1, 31, 12))]


def test_file_options_apply_only_where_the_batch_needs_them(read_batch):
    options = {"encoding": "windows-1252", "delimiter": "~", "user_col": "who", "item_col": "what"}
    read_batch("who~what\nann~thé\n".encode("windows-1252"), **options)
    for content in ("who~what\nbob~café\n".encode("windows-1252"), "user,item\nbob,café\n"):
        assert read_batch(content) == [("bob", "café", 1, None)]


def test_matrix_may_be_followed_by_a_matrix_or_by_rows(read_batch):
    read_batch("name,Up,It\nann,5,99\n", wide=True, missing=99)
    for content in ("name,Up,It\nbob,99,4\n", "user,item,rating\nbob,Up,99\nbob,It,4\n"):
        assert read_batch(content) == [("bob", "It", 4, None)]


def test_format_2_column_names_are_accepted(workspace, write_file):
    stored_format = {"user": "who", "item": "what", "no_user": "0"}
    source = write_file("what,who\n7,0\n8,1\n")
    (table,) = read_ratings(workspace, source, ReadOptions(), None, stored_format).tables
    query = f"SELECT user_id, item_id FROM {table.view} WHERE usable"
    assert workspace.con.sql(query).fetchall() == [(1, 8)]


@pytest.mark.parametrize("zone", [None, "Asia/Kolkata"])
def test_parquet_and_csv_parse_to_identical_values(read_batch, tmp_path, zone):
    generator = np.random.default_rng(0)
    nanoseconds = 1_700_000_000 * 10**9 + generator.integers(0, 10**15, 60)
    hours = np.append(generator.integers(1, 500, 59) / 10, 123456789).astype("float32")
    times = pd.to_datetime(nanoseconds, unit="ns").tz_localize(zone)
    frame = pd.DataFrame({"user": 1, "item": range(60), "hours": hours, "ts": times})
    frame.to_parquet(tmp_path / "events.parquet")
    rows = read_batch(tmp_path / "events.parquet")
    assert rows == read_batch(frame.to_csv(index=False))
    assert [row[2] for row in rows] == [float(str(value)) for value in hours]
