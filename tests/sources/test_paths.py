"""Which files a directory or a glob selects, and the partition columns of their directories."""

import gzip
import os
import tempfile
from datetime import date

import duckdb
import pandas as pd
import pytest

from cfsql.db.connection import RuntimeOptions
from cfsql.db.workspace import open_workspace
from cfsql.errors import CfsqlError
from cfsql.sources import ReadOptions
from cfsql.sources.ratings import stage_ratings
from cfsql.sources.readers.discovery import find_inputs
from cfsql.sources.readers.listing import select_source_files
from tests.sources.reader_support import (
    find_paths,
    read_cells,
    use_shared_workspace,  # noqa: F401
)
from tests.support import posix_only

DATA_FILES = [
    "_day=2/part-0.csv",
    "day=1/000000_0",
    "day=1/20240501_101500_00007_ab3cd_bucket-00000.gz",
    "day=1/part-00000-5e1f.c000",
    "day=1/part-1.csv",
    "license=basic/part-0.csv",
    "license_sales.csv",
]
AUXILIARY_FILES = [
    ".hive-staging_1/-ext-1/000000_0",
    "_SUCCESS",
    "_temporary/0/task_1/day=1/part-2.csv",
    "day=1/.part-1.csv.crc",
    "day=1/_temporary/0/part-3.csv",
    "day=1/part-4.csv._COPYING_",
    "day=1_$folder$",
    "LICENSE",
    "manifest",
    "result.csv.metadata",
]
CSV_FILES = [name for name in DATA_FILES if name.endswith(".csv")]
WRITERS = {
    "parquet": lambda frame: frame.to_parquet(index=False),
    "csv": lambda frame: frame.to_csv(index=False),
    "jsonl": lambda frame: frame.to_json(orient="records", lines=True),
    "csv.gz": lambda frame: gzip.compress(frame.to_csv(index=False).encode()),
}
PAIR = pd.DataFrame({"user_id": ["ann"], "item_id": ["tea"]})


def read_records(workspace, source, **options):
    names, rows = read_cells(workspace, source, **options)
    return [dict(zip(names, row, strict=True)) for row in rows]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("", DATA_FILES),
        ("/*", DATA_FILES),
        ("/**", DATA_FILES),
        ("/**/*", DATA_FILES),
        ("/**/*.csv", CSV_FILES),
        ("/*/*/*/*.csv", []),
        ("/day=*/_temporary/*/*.csv", ["day=1/_temporary/0/part-3.csv"]),
        ("/_temporary", ["_temporary/0/task_1/day=1/part-2.csv"]),
    ],
)
def test_local_and_remote_listings_select_the_same_files(
    workspace, write_file, tmp_path, pattern, expected
):
    names = DATA_FILES + AUXILIARY_FILES
    keys = [
        f"bucket/_lake/{name}"
        for name in names
        if pattern != "/_temporary" or name.startswith("_temporary")
    ]
    assert select_source_files(f"bucket/_lake{pattern}", keys) == [
        f"bucket/_lake/{name}" for name in expected
    ]
    for name in names:
        write_file("", f"_lake/{name}")
    source = f"{tmp_path}/_lake{pattern}"
    if expected:
        paths = find_paths(workspace, source)
        assert paths == [tmp_path / "_lake" / name for name in expected]
    else:
        with pytest.raises(CfsqlError, match="There is no file"):
            find_inputs(workspace, source, None)


def test_part_files_without_suffix_are_read_by_content(stage_source, write_file, tmp_path, caplog):
    write_file(PAIR.to_parquet(), "out/20240501_00007_ab3cd_0")
    write_file(gzip.compress(b"bob\x01green tea, loose\n"), "out/20240501_00007_ab3cd_1.gz")
    write_file("print()", "out/export.py")
    assert [row[:2] for row in stage_source(tmp_path / "out")[1]] == [
        ("ann", "tea"),
        ("bob", "green tea, loose"),
    ]
    assert "1 file(s) with an unknown suffix, such as export.py" in caplog.text


@posix_only
def test_linked_directories_are_listed_without_cycles(workspace, write_file, tmp_path):
    write_file("", "archive/a.csv")
    write_file("", "logs/day=2/b.csv")
    (tmp_path / "logs/day=1").symlink_to(tmp_path / "archive")
    (tmp_path / "logs/day=2/parent").symlink_to(tmp_path / "logs")
    assert find_paths(workspace, tmp_path / "logs") == [
        tmp_path / "logs/day=1/a.csv",
        tmp_path / "logs/day=2/b.csv",
    ]


def test_unreadable_partition_is_an_error(workspace, write_file, tmp_path, monkeypatch):
    write_file("", "logs/day=1/a.csv")
    write_file("", "logs/day=2/a.csv")
    scandir = os.scandir

    def deny_second_day(path):  # permission bits do not apply to root
        if str(path).endswith("day=2"):
            raise PermissionError(path)
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", deny_second_day)
        assert len(find_inputs(workspace, tmp_path / "logs/*=1/*.csv", None)) == 1
        with pytest.raises(PermissionError):
            find_inputs(workspace, tmp_path / "logs/*/*.csv", None)


@pytest.mark.parametrize("suffix", WRITERS)
def test_only_missing_keys_below_the_root_become_columns(workspace, write_file, tmp_path, suffix):
    root = tmp_path / "user_id=eve/rating=1/log"
    values = {"007": "007", "7": "7", "__HIVE_DEFAULT_PARTITION__": None, "a%2Fb%27s": "a/b's"}
    paths = [
        write_file(WRITERS[suffix](PAIR), root / f"Item_ID=x/shop={name}/0.{suffix}")
        for name in values
    ]
    pair = {"user_id": "ann", "item_id": "tea"}
    expected = [pair | {"shop": value} for value in values.values()]
    for source in (root, f"{root}/*/*/*.{suffix}", paths):
        assert read_records(workspace, source) == expected
    assert read_records(workspace, paths[0]) == [pair]


def test_keys_of_parquet_files_are_typed(workspace, write_file, tmp_path):
    write_file(PAIR.to_parquet(), "log/day=2024-05-01/shop=7/0.parquet")
    write_file(PAIR.to_parquet(), "log/day=2024-05-02/shop=NULL/0.parquet")
    records = read_records(workspace, tmp_path / "log")
    assert [(row["day"], row["shop"]) for row in records] == [
        (date(2024, 5, 1), 7),
        (date(2024, 5, 2), None),
    ]


@pytest.mark.parametrize("file_format", ["parquet", "csv"])
def test_partition_key_can_be_the_rating(stage_source, tmp_path, file_format):
    duckdb.connect().execute(
        "COPY (FROM (VALUES (1, 2, 3), (1, 2, 5)) t(user_id, item_id, rating))"
        f" TO '{tmp_path}/parts' (FORMAT {file_format}, PARTITION_BY rating)"
    )
    assert stage_source(tmp_path / "parts")[1] == [(1, 2, 3, None), (1, 2, 5, None)]


@pytest.mark.parametrize(
    ("name", "time"), [("clicked_at", 1714555800), ("when", "2024-05-01 09:30:00")]
)
def test_date_key_does_not_replace_the_time_column(workspace, write_file, tmp_path, name, time):
    write_file(f"user_id,item_id,{name}\n1,2,{time}\n", "log/date=2024-05-01/0.csv")
    assert "date" not in read_records(workspace, tmp_path / "log")[0]
    assert read_records(workspace, tmp_path / "log", time_col="date")[0]["date"] == "2024-05-01"


def test_headerless_file_partitioned_by_item_is_rejected(workspace, write_file, tmp_path):
    write_file("1,5\n2,4\n", "log/item_id=9/000000_0")
    with pytest.raises(CfsqlError, match="partitioned by item_id, but has no header"):
        read_records(workspace, tmp_path / "log")


def test_temporary_directory_is_not_a_partition(write_file, tmp_path, monkeypatch):
    (tmp_path / "user_value=9").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "user_value=9"))
    with open_workspace(RuntimeOptions(threads=1)) as workspace:
        stage_ratings(workspace, write_file("user_id,item_id\n1,2\n"), ReadOptions())
        assert workspace.con.sql("SELECT user_id, item_id FROM events").fetchall() == [(1, 2)]
