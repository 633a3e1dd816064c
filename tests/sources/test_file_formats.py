"""The same three ratings, in each supported format and dialect."""

import bz2
import gzip
import hashlib
import io
import json
import lzma
import os
import random
import sys
import threading
from datetime import datetime
from functools import partial
from itertools import product

import pandas as pd
import pyarrow as pa
import pytest

from cfsql.errors import CfsqlError
from cfsql.sources import ReadOptions
from cfsql.sources.readers import FileInput, open_input
from tests.sources.reader_support import (
    find_paths,
    read_cells,
    use_shared_workspace,  # noqa: F401
)
from tests.support import posix_only

ROWS = [
    (1, "007", 4.5, datetime(2024, 1, 31, 9, 30)),
    (2, "café", 3.0, datetime(2024, 2, 1, 21, 0)),
    (1, "7", 1.0, datetime(2024, 3, 2, 0, 0)),
]
NAMES = ["user_id", "item_id", "rating", "timestamp"]
HEADER = ",".join(NAMES) + "\n"
BODY = "".join(f"{user},{item},{rating},{time.isoformat()}\n" for user, item, rating, time in ROWS)
CLEAN = HEADER + BODY
CELLS = [tuple(line.split(",")) for line in BODY.splitlines()]
OBJECTS = [dict(zip(NAMES, (*row[:3], row[3].isoformat()), strict=True)) for row in ROWS]


def map_lines(transform):
    return "".join(transform(line) + "\n" for line in CLEAN.splitlines())


def write_arrow(writer, objects=OBJECTS):
    table, sink = pa.Table.from_pylist(objects), io.BytesIO()
    with writer(sink, table.schema) as file:
        file.write(table)
    return sink.getvalue()


COMPRESSORS = {
    "gzip": partial(gzip.compress, mtime=0),
    "bzip2": bz2.compress,
    "xz": partial(lzma.compress, preset=0),
    "lz4": partial(pa.compress, codec="lz4", asbytes=True),
    "zstd": partial(pa.compress, codec="zstd", asbytes=True),
}
STREAMS = {
    name: (compress(HEADER.encode()), compress(BODY.encode()))
    for name, compress in COMPRESSORS.items()
}
# Formats whose cells differ from the clean file's, and need column detection or value parsing.
STAGED_FORMATS = {
    "clean": CLEAN,
    "no header": BODY,
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas, no header": BODY.replace(",", ";").replace(".", ","),
    "names as words": "Customer ID,PRODUCT-ID,Star Rating (1-5), Review Date\n" + BODY,
    "names in capitals": "CUSTOMERID,STOCKCODE,STARS,INVOICEDATE\n" + BODY,
    "other order": map_lines(lambda line: ",".join(reversed(line.split(",")))),
    "trailing delimiter": map_lines(lambda line: line + ","),
    "pandas index": "," + HEADER + "".join(f"{n},{x}\n" for n, x in enumerate(BODY.splitlines())),
    "totals row": CLEAN + "Total,,8.5,\n",
    "header repeated by cat": CLEAN.replace("\n2", "\n" + HEADER + "2"),
    "Feather": write_arrow(pa.ipc.new_file),
    "JSON array": json.dumps(OBJECTS, indent=2),
}
FORMATS = {
    "clean": CLEAN,
    **{f"delimiter {d!r}": CLEAN.replace(",", d) for d in (";", "\t", "|", " ", "::", ", ", "   ")},
    **{f"delimiter {d!r}, no header": BODY.replace(",", d) for d in (";", "\t", "|", " ", "::")},
    "all quoted": map_lines(lambda line: '"' + line.replace(",", '","') + '"'),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "empty rows": "\n" + CLEAN.replace("\n2", "\n\n   \n,,,\n2") + ",,,\n\n",
    "title": "Ratings export\nExported on,2024-05-01\n\n" + CLEAN,
    "padded title": "Ratings export,,,\n,,,\n" + CLEAN,
    "title of two lines": '"Ratings\nexport"\n' + CLEAN,
    "comments": "# made by a script\n" + CLEAN.replace("\n2", "\n# half way\n2"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    **{name: compress(CLEAN.encode()) for name, compress in COMPRESSORS.items()},
    **{f"{name} in two streams": b"".join(streams) for name, streams in STREAMS.items()},
    "bzip2 at level 5": bz2.compress(CLEAN.encode(), 5),
    "xz with padding": bytes(8).join([*STREAMS["xz"], b""]),
    "JSON lines": "".join(json.dumps(row) + "\n" for row in OBJECTS),
    "JSON with a byte-order mark": "\ufeff" + json.dumps(OBJECTS),
    "JSON, gzip": gzip.compress(json.dumps(OBJECTS).encode()),
}


@pytest.mark.parametrize("file_format", STAGED_FORMATS)
def test_each_format_stages_the_same_rows(stage_source, write_file, file_format):
    staged, rows = stage_source(write_file(STAGED_FORMATS[file_format], "ratings"))
    assert rows == ROWS
    assert staged.feedback == "explicit"


@pytest.mark.parametrize("file_format", FORMATS)
def test_each_format_yields_the_same_cells(workspace, write_file, file_format):
    names = [""] * 4 if "no header" in file_format else NAMES
    assert read_cells(workspace, write_file(FORMATS[file_format], "ratings")) == (names, CELLS)


@pytest.mark.parametrize("codec", STREAMS)
def test_damage_after_the_first_stream_is_an_error(workspace, write_file, codec):
    first, second = STREAMS[codec]
    for rest in (
        second[:-9],
        b"?" + second[1:],
        second[:4] + b"\xff" * 8 + second[12:],
        BODY.encode(),
    ):
        with pytest.raises(CfsqlError, match="damaged or truncated"):
            read_cells(workspace, write_file(first + rest))


def test_concatenated_arrow_streams_are_all_read(workspace, write_file):
    streams = [write_arrow(pa.ipc.new_stream, [row]) for row in OBJECTS]
    assert read_cells(workspace, write_file(b"".join(streams))) == (
        NAMES,
        [tuple(row.values()) for row in OBJECTS],
    )
    with pytest.raises(CfsqlError, match="different columns"):
        read_cells(workspace, write_file(streams[0] + write_arrow(pa.ipc.new_stream, [{"a": 1}])))


@pytest.mark.parametrize("small_file_bytes", [0, 1 << 24])
@pytest.mark.parametrize("save", [pd.DataFrame.to_parquet, pd.DataFrame.to_feather])
def test_concatenated_files_with_footers_are_rejected(
    workspace, write_file, tmp_path, monkeypatch, save, small_file_bytes
):
    monkeypatch.setattr("cfsql.sources.readers.typed._SMALL_FILE_BYTES", small_file_bytes)
    contents = []
    for row_count in (1, 5000):
        save(pd.DataFrame({"user": range(row_count), "item": 1}), tmp_path / "part")
        assert len(read_cells(workspace, tmp_path / "part")[1]) == row_count
        contents.append((tmp_path / "part").read_bytes())
    for first, second in product(contents, repeat=2):
        with pytest.raises(CfsqlError, match="concatenation of several files"):
            read_cells(workspace, write_file(first + second))


@pytest.mark.parametrize("encoding", ["windows-1252", "utf-16"])
def test_non_utf8_file_requires_the_encoding_option(workspace, write_file, encoding):
    path = write_file(CLEAN.replace("café", "“café”").encode(encoding))
    with pytest.raises(CfsqlError, match=r"line \d, is not UTF-8(?s:.*)encoding="):
        read_cells(workspace, path)
    assert read_cells(workspace, path, encoding=encoding)[1][1][1] == "“café”"


def test_invalid_utf8_after_the_sample_reports_its_line(stage_source, write_file):
    with pytest.raises(CfsqlError, match="line 5,001, is not UTF-8"):
        stage_source(write_file(b"1,a,5\n" * 5000 + b"1,\xe9,5\n"))


@pytest.mark.parametrize("file_format", ["clean", "gzip", "JSON lines"])
def test_stdin_is_read_in_each_format(workspace, write_file, monkeypatch, file_format):
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO(write_file(FORMATS[file_format]).read_bytes()))
    )
    assert read_cells(workspace, "-")[1] == CELLS


@posix_only
def test_named_pipe_is_read_once(workspace, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[CLEAN.encode()])
    writer.start()
    assert read_cells(workspace, tmp_path / "pipe")[1] == CELLS
    writer.join()


@pytest.mark.slow
def test_globs_directories_and_lists_preserve_file_order(
    stage_source, workspace, write_file, tmp_path
):
    lines = BODY.splitlines(keepends=True)
    paths = [
        write_file(HEADER + lines[0], "days/1.csv"),
        write_file(lines[1].replace(",", "\t"), "days/2.tsv"),
        write_file(json.dumps(OBJECTS[2]), "days/3.jsonl"),
        write_file(HEADER, "days/4.csv"),
    ]
    write_file("", "days/_SUCCESS")
    write_file("Ratings by day, and no more", "days/README.txt")
    assert stage_source(paths)[1] == ROWS
    for source in (tmp_path / "days", f"{tmp_path}/days/*", f"{tmp_path}/**"):
        assert find_paths(workspace, source) == paths


def test_paths_and_column_names_are_not_interpreted_as_sql(stage_source, write_file):
    write_file("9,9,9\n", "a1'; DROP VIEW x; --b.csv")
    star = "b" if os.name == "nt" else "*"  # Windows allows none in a name
    path = write_file('"who""); --",$item,it\'s\n1,2,5\n', f"a[1]'; DROP VIEW x; --{star}.csv")
    _, rows = stage_source(path, user_col='who"); --', item_col="$item", rating_col="it's")
    assert rows == [(1, 2, 5, None)]


@pytest.mark.parametrize("file_format", ["clean", "gzip", "xz"])
def test_file_name_does_not_affect_rows_or_fingerprint(workspace, write_file, file_format):
    path = write_file(FORMATS[file_format], "ratings.bz2")
    assert read_cells(workspace, path)[1] == CELLS
    fingerprint = FileInput("", path).decompress(workspace).compute_fingerprint()
    assert fingerprint == hashlib.sha256(CLEAN.encode()).hexdigest()[:32]


@pytest.mark.parametrize(
    "content",
    [b"", b"\n", "\ufeff", HEADER, "user_id,thing\n", ",0,1,2\n", "[]"]
    + [module.compress(b"") for module in (gzip, bz2, lzma)],
)
def test_file_with_no_rows_is_an_empty_table(workspace, write_file, content):
    assert open_input(workspace, FileInput("day", write_file(content)), ReadOptions()).is_empty()


@pytest.mark.parametrize("name", ["day.json", "day.parquet", "day.xlsx", "day.csv.gz"])
def test_zero_byte_file_is_an_empty_table(workspace, write_file, name):
    assert open_input(workspace, FileInput(name, write_file("", name)), ReadOptions()).is_empty()


HEADERLESS_ROWS = [(user, item, 1 + user * item % 5) for user in (3, 4, 5) for item in (7, 8, 9)]


@pytest.mark.parametrize("index", [{"index": False}, {}, {"index_label": "row"}])
@pytest.mark.parametrize("line_end", ["\n", "\n# a note\n"])
def test_pandas_default_header_and_index_are_skipped(workspace, write_file, index, line_end):
    frame = pd.DataFrame(HEADERLESS_ROWS, index=range(90, 0, -10))
    path = write_file(frame.to_csv(**index, lineterminator=line_end))
    assert read_cells(workspace, path) == (
        [""] * 3,
        [tuple(map(str, row)) for row in HEADERLESS_ROWS],
    )


def test_pandas_index_with_duplicates_is_the_user_column(stage_source, write_file):
    frame = pd.DataFrame(
        [row[1:] for row in HEADERLESS_ROWS], index=[row[0] for row in HEADERLESS_ROWS]
    )
    assert [row[:3] for row in stage_source(write_file(frame.to_csv()))[1]] == HEADERLESS_ROWS


def test_column_positions_include_the_pandas_index(stage_source, write_file):
    path = write_file(pd.DataFrame(HEADERLESS_ROWS).to_csv())
    _, rows = stage_source(path, user_col=2, item_col=3, rating_col=4, time_col="none")
    assert [row[:3] for row in rows] == HEADERLESS_ROWS


def test_zero_based_ids_are_distinguished_from_a_numbered_header(workspace, write_file):
    def count_rows(content, **options):
        return len(read_cells(workspace, write_file(content), **options)[1])

    assert count_rows("0,1\n0,2\n1,2\n") == 3
    assert count_rows("0,1\nann,tea\nbob,tea\n") == 2
    content = "0,1,2\n0,4,5\n1,4,3\n"
    with pytest.raises(CfsqlError, match="header='yes'"):
        count_rows(content)
    assert [count_rows(content, header=header) for header in ("yes", "no")] == [2, 3]


@pytest.mark.parametrize("seed", range(8))
def test_omitted_trailing_fields_are_blank(workspace, write_file, seed):
    generator = random.Random(seed)
    names = ["Code", "Label", "Price", "Added", "Color", "Finish", "Origin"]
    rows = [
        [f"{index}", f"Lamp {index}", f"{index}.50", "2024-05-01", "red", "matte", "Peru"][
            : generator.randint(3, 7)
        ]
        for index in range(generator.choice([12, 400]))
    ]
    delimiter = generator.choice(",;\t")
    content = "".join(delimiter.join(row) + "\n" for row in (names, *rows))
    assert read_cells(workspace, write_file(content)) == (
        names,
        [(*row, *[None] * (7 - len(row))) for row in rows],
    )


@pytest.mark.parametrize("last_line", ["7,10", "7,105,4", "7,105,4,17000"])
def test_truncated_last_line_is_an_error(workspace, write_file, last_line):
    content = (
        "user,item,rating,timestamp,coupon\n1,105,4,1700000000,A\n" + "2,106,5,1700000001\n" * 50
    )
    assert len(read_cells(workspace, write_file(content.rstrip()))[1]) == 51
    with pytest.raises(CfsqlError, match=r"line 53, has \d fields(?s:.*)truncated"):
        read_cells(workspace, write_file(content + last_line))


@pytest.mark.parametrize("short_line", ["#1003", "#1003,2", "1003"])
def test_short_line_logs_a_warning(stage_source, write_file, caplog, short_line):
    rows = "".join(f"#{n},{n % 7},{n % 5},{1 + n % 3}\n" for n in range(40))
    assert (
        len(
            stage_source(write_file(f"order_id,user,item,stars\n{rows}{short_line}\n# the end\n"))[
                1
            ]
        )
        == 40
    )
    assert "1 line(s) have fewer than 4 fields" in caplog.text
    assert "line 42: " in caplog.text


@pytest.mark.parametrize(
    ("content", "item"),
    [
        ('1\t"Weird Al" Smith\t5\n', '"Weird Al" Smith'),
        ('1::"open::5\n', '"open'),
        ('1,12" single,5\n', '12" single'),
        ('1,"a, ""b""\nc",5\n', 'a, "b"\nc'),
        ('"1";"say \\"a\\"";"5"\n', 'say "a"'),
    ],
)
def test_quoting_dialects_are_detected(workspace, write_file, content, item):
    assert read_cells(workspace, write_file(content))[1] == [("1", item, "5")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no usable rows: it is empty"),
        (HEADER, "no usable rows: it is empty"),
        ("[]", "no usable rows"),
        (HEADER + "1,,5,\n", "each lacks a user, an item or a rating"),
        (CLEAN + "3,a,4,5,2024-01-01\n", "line 5, has 5 fields where 4"),
        (CLEAN + "3,5,1700000000\n", "line 5, has 3 fields where 4"),
        ("user,item,review,stars\n1,2,good,5\n1,3,too\nlong,sadly,2\n", "line 4, has 3 fields"),
        (CLEAN + '3,"a,4,2024-01-01\n4,b,2,2024-01-01\n', "line 5, has a quote"),
        ("a" * 4_000_000, "line 1, is over the limit"),
        ("ann\nbob\n", "has one column"),
        (write_arrow(pa.ipc.new_file)[:-20], "damaged Arrow file"),
        (write_arrow(pa.ipc.new_stream)[:-20], "damaged Arrow file"),
        (b"\xc3\x28\0\1", "is not CSV"),
        (b"PAR1 and no more of it", "Cannot read"),
        (b"PK\3\4 and no more of it", "zip archive, or a damaged workbook"),
        (b"\0\1\2\3", "is not CSV"),
        ('{"user": 1, "item": 2}\n{"user": ', "not valid JSON"),
        ('{"user": 1, "item": [2, 3]}', "holds lists"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_unreadable_file_raises_a_short_error_with_the_cause(
    stage_source, write_file, content, message
):
    with pytest.raises(CfsqlError, match=message) as caught:
        stage_source(write_file(content))
    assert len(str(caught.value).splitlines()) <= 2


def test_missing_file_is_an_error(stage_source, tmp_path):
    with pytest.raises(CfsqlError, match="There is no file"):
        stage_source(tmp_path / "*.csv")
    with pytest.raises(CfsqlError, match="needs con="):
        stage_source("reviews")
