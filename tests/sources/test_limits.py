"""Each limit of docs/limits.md, in a child process with capped memory, CPU time and file size."""

import bz2
import gzip
import json
import lzma
import os
import subprocess
import sys
from functools import partial
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

import cfsql
from cfsql.errors import CfsqlError
from cfsql.sources.readers.validation import validate_column_count, validate_decompressed_size
from tests.sources.reader_support import format_ods_cell, format_ods_row, write_ods
from tests.support import ROOT, make_clustered_ratings

pytest.importorskip("resource")
pytestmark = pytest.mark.slow

CHILD_SCRIPT = """
import json, resource, sys

resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
resource.setrlimit(resource.RLIMIT_FSIZE, (260_000_000, 260_000_000))
if sys.platform == "linux":  # macOS does not enforce it
    resource.setrlimit(resource.RLIMIT_DATA, (1_500_000_000, 1_500_000_000))

import cfsql
from cfsql.db.connection import RuntimeOptions
from cfsql.db.workspace import open_workspace
from cfsql.sources import ReadOptions, stage_ratings

def count_rows(path):
    with open_workspace(RuntimeOptions(threads=1)) as workspace:
        return stage_ratings(workspace, path, ReadOptions(wide="matrix" in path)).row_count

def count_recommendations(n):
    with cfsql.open_model("model.duckdb", threads=1) as model:
        return len(model.recommend(1, n=n, diversity=0.5).fetchall())

for argument in sys.argv[1:]:
    try:
        result = count_recommendations(int(argument)) if argument.isdecimal() else count_rows(argument)
    except cfsql.CfsqlError as error:
        result = str(error)
    print(json.dumps([argument, result]), flush=True)
"""
# By default both libraries reserve address space that the cap would count.
CHILD_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}
COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": partial(lzma.compress, preset=0),
    "zst": partial(pa.compress, codec="zstd", asbytes=True),
    "lz4": partial(pa.compress, codec="lz4", asbytes=True),
}
LINE_ERROR = "line 302, is over the limit of 2,000,000 bytes"
COLUMN_ERROR = "columns, over the limit of 4,096"
SIZE_ERROR = "decompressed size over the limit of 250,000,000 bytes"
# By input: the number of rows that it yields, or a part of its error.
EXPECTED_RESULTS = {
    "line_at_limit.csv": 301,
    "line_over_limit.csv": LINE_ERROR,
    "long_last_line.csv": LINE_ERROR,
    "long_middle_line.csv": LINE_ERROR,
    "long_object.jsonl": "over the limit of 16,777,216 bytes",
    "depth_127.jsonl": 2,
    "depth_128.jsonl": "depth over the limit of 127",
    "depth_100000.jsonl": "depth over the limit of 127",
    "nested_keys.jsonl": 20_000,
    "4097_columns.csv": COLUMN_ERROR,
    "50000_columns.csv": COLUMN_ERROR,
    "200000_columns.jsonl": COLUMN_ERROR,
    **{f"4097_columns.{suffix}": COLUMN_ERROR for suffix in ("jsonl", "parquet", "arrows", "xlsx")},
    "4097_matrix.csv": 4096,
    "16385_matrix.csv": "columns, over the limit of 16,384",
    **{
        f"expanding.{suffix}": SIZE_ERROR
        for suffix in (*COMPRESSORS, "xz.gz", "xlsx", "ods", "arrows")
    },
    "understated_size.xlsx": SIZE_ERROR,
    "shared_strings.xlsx": SIZE_ERROR,
    "far_cell.xlsx": "over the limit of 100,000,000 cells",
    "250": 250,
    "251": "at most 250",
}


def write_long_lines(directory):
    rows = "user_id,item_id,review\n" + "1,2,good\n" * 300
    lengths = {
        "line_at_limit": 1_999_999,
        "line_over_limit": 2_000_010,
        "long_last_line": 40_000_000,
    }
    for name, length in lengths.items():
        (directory / f"{name}.csv").write_text(rows + "1,2,".ljust(length - 1, "a") + "\n")
    (directory / "long_middle_line.csv").write_text(f"{rows}1,2,{'a' * 40_000_000}\n1,2,good\n")
    (directory / "long_object.jsonl").write_text(json.dumps({"user": 1, "item": "a" * 40_000_000}))


def write_nested_json(directory):
    start = '{"user_id": 1, "item_id": 2, "extra": '
    for depth in (127, 128, 100_000):
        nested = '{"a":' * (depth - 1) + "1" + "}" * (depth - 1)
        (directory / f"depth_{depth}.jsonl").write_text(f"{start}null}}\n{start}{nested}}}\n")
    (directory / "nested_keys.jsonl").write_text(
        "".join(f'{start}{{"key{n}": 1}}}}\n' for n in range(20_000))
    )


def write_wide_tables(directory):
    names = ["user_id", "item_id", *(f"x{index}" for index in range(49_998))]
    for width, layout in (
        (4097, "columns"),
        (50_000, "columns"),
        (4097, "matrix"),
        (16_385, "matrix"),
    ):
        (directory / f"{width}_{layout}.csv").write_text(
            f"{','.join(names[:width])}\n{','.join('1' * width)}\n"
        )
    (directory / "200000_columns.jsonl").write_text(
        "".join(f'{{"x{n}": 1}}\n' for n in range(200_000))
    )
    record = dict.fromkeys(names[:4097], 1)
    (directory / "4097_columns.jsonl").write_text(json.dumps(record))
    table = pa.Table.from_pylist([record])
    pyarrow.parquet.write_table(table, directory / "4097_columns.parquet")
    with pa.ipc.new_stream(directory / "4097_columns.arrows", table.schema) as stream:
        stream.write(table)
    workbook = openpyxl.Workbook()
    workbook.active.append(list(record))
    workbook.save(directory / "4097_columns.xlsx")
    workbook.active.cell(100_000, 4000, "x")
    workbook.save(directory / "far_cell.xlsx")


def write_expanding_files(directory):
    block, block_count = bytes(1_000_000), 270
    for suffix, compress in COMPRESSORS.items():
        (directory / f"expanding.{suffix}").write_bytes(compress(block) * block_count)
    (directory / "expanding.xz.gz").write_bytes(
        gzip.compress((directory / "expanding.xz").read_bytes())
    )
    with (
        ZipFile(directory / "expanding.xlsx", "w", ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("xl/worksheets/sheet1.xml", "w") as member,
    ):
        for _ in range(block_count):
            member.write(block)
    # The header and the directory entry both declare the member's size.
    true_size, declared_size = (
        size.to_bytes(4, "little") for size in (len(block) * block_count, 9)
    )
    content = (directory / "expanding.xlsx").read_bytes()
    assert content.count(true_size) == 2
    (directory / "understated_size.xlsx").write_bytes(content.replace(true_size, declared_size))
    with ZipFile(directory / "shared_strings.xlsx", "w", ZIP_DEFLATED) as archive:
        strings = f"<si><t>a</t></si><si/><si><t>{'a' * 30_000}</t></si>"
        archive.writestr("xl/sharedStrings.xml", f"<sst>{strings}</sst>")
        archive.writestr("xl/worksheets/sheet1.xml", '<c t="s"><v>2</v></c>' * 10_000)
    cell = format_ods_cell("a" * 1000, 'table:number-columns-repeated="50"')
    write_ods(directory / "expanding.ods", data=format_ods_row(cell, repeat_count=1_000_000))
    table = pa.table({"user_id": np.zeros(len(block), np.int8)})
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_stream(directory / "expanding.arrows", table.schema, options=options) as stream:
        for _ in range(block_count):
            stream.write(table)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("limits")
    for write_inputs in (
        write_long_lines,
        write_nested_json,
        write_wide_tables,
        write_expanding_files,
    ):
        write_inputs(directory)
    options = {"algorithm": "als", "factors": 4, "threads": 1}
    cfsql.train(
        None, make_clustered_ratings(12, 500), path=directory / "model.duckdb", **options
    ).close()
    child = subprocess.run(
        [sys.executable, "-c", CHILD_SCRIPT, *EXPECTED_RESULTS],
        cwd=directory,
        env=os.environ | {"PYTHONPATH": str(ROOT), **CHILD_ENVIRONMENT},
        capture_output=True,
        text=True,
    )
    assert child.returncode == 0, child.stdout + child.stderr
    return dict(map(json.loads, child.stdout.splitlines()))


@pytest.mark.parametrize(("name", "expected"), EXPECTED_RESULTS.items())
def test_input_is_read_or_rejected_within_resource_caps(results, name, expected):
    if isinstance(expected, int):
        assert results[name] == expected
    else:
        assert expected in str(results[name])


@pytest.mark.parametrize(("wide", "limit"), [(False, 4096), (True, 16_384)])
def test_column_limit_is_inclusive(wide, limit):
    validate_column_count(limit, "a.csv", wide=wide)
    with pytest.raises(CfsqlError, match=f"over the limit of {limit:,}"):
        validate_column_count(limit + 1, "a.csv", wide=wide)


@pytest.mark.parametrize(("compressed_bytes", "limit"), [(100, 250_000_000), (10**9, 200 * 10**9)])
def test_decompressed_size_limit_grows_with_the_file(compressed_bytes, limit):
    validate_decompressed_size(limit, compressed_bytes, "a.gz")
    with pytest.raises(CfsqlError, match=f"over the limit of {limit:,} bytes"):
        validate_decompressed_size(limit + 1, compressed_bytes, "a.gz")
