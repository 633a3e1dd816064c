"""The error for an unsupported format names it, and the query in its hint works."""

import io
import json
import pickle
import tarfile

import duckdb
import numpy as np
import pandas as pd
import pytest

from cfsql.errors import CfsqlError
from tests.sources.reader_support import (
    read_cells,
    use_shared_workspace,  # noqa: F401
)

ITEMS_BY_USER = {user: [10 + (user * step) % 7 + 7 * step for step in range(1 + user % 4)] for user in range(1, 25)}  # fmt: skip
PAIRS = [(user, item) for user, items in ITEMS_BY_USER.items() for item in items]
OBJECTS = [{"user": user, "item": item} for user, item in PAIRS]


def format_lines(rows, delimiter):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


def format_blocks(heading):
    return "".join(
        heading.format(item)
        + format_lines([(u, 4, "2024-01-31") for u, i in PAIRS if i == item], ",")
        for item in sorted({item for _, item in PAIRS})
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            format_lines(([user, *items] for user, items in ITEMS_BY_USER.items()), " "),
            "a user and then their",
        ),
        (
            format_lines(([user, *items] for user, items in ITEMS_BY_USER.items()), "\t"),
            "a user and then their",
        ),
        (
            "user items\n"
            + format_lines(([u, *items, ""] for u, items in ITEMS_BY_USER.items()), " "),
            "a user and",
        ),
        (format_lines(ITEMS_BY_USER.values(), ","), "one basket"),
        (format_blocks("{}:\n"), "blocks"),
        (
            "%%MatrixMarket matrix coordinate pattern general\n%\n24 40 60\n"
            + format_lines(PAIRS, "  "),
            "Matrix Market",
        ),
        (json.dumps({"count": 60, "reviews": OBJECTS}), "nested inside .*reviews"),
        (json.dumps({"data": {"my rows": OBJECTS}}, indent=1), "nested inside .*my rows"),
    ],
    ids=lambda value: value[:20],
)
def test_query_in_the_error_converts_the_file_to_a_table(
    workspace, write_file, tmp_path, monkeypatch, content, message
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(CfsqlError, match=message) as caught:
        read_cells(workspace, write_file(content, "ann's data"))
    _, hint = str(caught.value).splitlines()
    duckdb.connect().execute(hint.partition(": ")[2])
    names, rows = read_cells(workspace, "reshaped.csv")
    assert [name.removesuffix("_id") for name in names[:2]] == ["user", "item"]
    assert sorted((int(user), int(item)) for user, item, *_ in rows) == sorted(PAIRS)


def save_to_bytes(save):
    buffer = io.BytesIO()
    save(buffer)
    return buffer.getvalue()


def write_tar(buffer):
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("ratings.csv"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS pointer"),
        (save_to_bytes(lambda write_file: np.savez(write_file, indices=[1])), r"\.npz"),
        (save_to_bytes(lambda write_file: np.save(write_file, [1])), "NumPy array"),
        (pickle.dumps(OBJECTS), "pickle"),
        (save_to_bytes(write_tar), "tar archive"),
        (b"\x89HDF\r\n\x1a\n\0", "HDF5"),
        (b"SQLite format 3\0\x10", "SQLite"),
        (b"Obj\x01\x04\x14avro.codec", "Avro"),
        (b"ORC\n\x06\x12\x04\0", "ORC"),
        (b"%PDF-1.7\n%\xe2\xe3", "PDF"),
        ("\ufeff\n<!DOCTYPE html>\n<title>404 Not Found</title>\n", "HTML"),
        ("% About\n\n@RELATION ratings\n@attribute user numeric\n", "ARFF"),
        ("5 0:1 12:1\n3 1:1 14:1\n", "libsvm"),
        ("-- dump\n/*!40101 SET x=1 */;\nCREATE TABLE t (a int);\n", "SQL dump"),
        (pd.DataFrame(OBJECTS).to_json(), "one JSON object"),
        (json.dumps({"ann": {"tea": 5}, "bob": {"tea": 1}}), "one JSON object"),
        (json.dumps(PAIRS), "JSON arrays"),
        ("tea,milk\nmilk,jam,tea\njam,tea\ntea,jam,milk\n" * 5, "one basket"),
        ("tea\nmilk,jam\njam\ntea,jam\njam\n" * 5, "one basket"),
        (format_lines([["Film 1"], *PAIRS * 5, ["Film 2"], *PAIRS], ","), "blocks, under headings"),
        (format_blocks("Film {}\n"), "blocks, under headings"),
    ],
    # gzip output has a timestamp, and xdist needs the same test IDs in every worker.
    ids=lambda value: "bytes" if isinstance(value, bytes) else ascii(value[:20]),
)
def test_error_names_the_unsupported_format(workspace, write_file, content, message):
    with pytest.raises(CfsqlError, match=message) as caught:
        read_cells(workspace, write_file(content))
    assert len(str(caught.value).splitlines()) == 2
    assert "encoding=" not in str(caught.value)


@pytest.mark.parametrize(
    "content",
    [
        "ORCID,tea\nann,tea\n",
        "BZh91,tea\nann,tea\n",
        "1234567,DUCK\nann,tea\n",
        "Set 1,tea\nann,tea\n",
        "Ratings\nfrom our shop\nin May\nand June\n1,2,5\n2,2,4\n",
        '{"user": 1, "item": 2, "tags": [{"a": 1}]}\n{"user": 2, "item": 2}\n',
    ],
)
def test_table_with_a_similar_signature_is_read(workspace, write_file, content):
    assert len(read_cells(workspace, write_file(content), header="no")[1]) == 2


def test_footnotes_are_not_detected_as_item_lists(stage_source, write_file):
    rows = format_lines([(*pair, 4) for pair in PAIRS[:20]], ",")
    assert len(stage_source(write_file(rows + "From our shop\nin May\nand June\n"))[1]) == 20


@pytest.mark.parametrize(
    ("marker", "message"),
    [
        ("_delta_log/0.json", r"Delta Lake(?s:.*)delta_scan\('.*lake.orders'\)"),
        ("metadata/v10.metadata.json", r"Iceberg(?s:.*)iceberg_scan\('.*v10.metadata.json'\)"),
        (".hoodie/hoodie.properties", "Hudi"),
    ],
)
def test_table_format_files_are_rejected_by_directory_glob_or_list(
    workspace, write_file, tmp_path, marker, message
):
    for version in (marker, marker.replace("10", "9")):
        write_file("{}", f"lake/orders/{version}")
    parts = [
        write_file(pd.DataFrame(OBJECTS).to_parquet(), f"lake/orders/x/{n}.parquet") for n in "ab"
    ]
    for source in ("lake", "lake/orders", "lake/orders/x", "**/*.parquet", "lake/*/x/a.*"):
        with pytest.raises(CfsqlError, match=message):
            read_cells(workspace, tmp_path / source)
    with pytest.raises(CfsqlError, match=message):
        read_cells(workspace, parts)
    assert len(read_cells(workspace, parts[0])[1]) == len(PAIRS)


def test_json_keys_that_differ_only_in_case_are_rejected_unless_nested(workspace, tmp_path):
    path = tmp_path / "events.jsonl"
    path.write_text('{"user_id": 1, "item_id": 2, "headers": {"host": 1, "Host": 2}}\n')
    assert read_cells(workspace, path)[1][0][:2] == ("1", "2")
    path.write_text('{"user_id": 1, "item_id": 2}\n{"User_ID": 3, "item_id": 2}\n')
    with pytest.raises(CfsqlError, match="differ only in case: User_ID, user_id"):
        read_cells(workspace, path)
