"""Tables, queries, relations and frames; the caller's connection."""

import subprocess
import sys
from datetime import date, datetime

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from cfsql.errors import CfsqlError
from cfsql.sources import ReadOptions
from cfsql.sources.readers import open_input
from cfsql.sources.readers.discovery import find_inputs
from tests.sources.reader_support import (
    read_cells,
    use_shared_workspace,  # noqa: F401
)
from tests.support import posix_only

REVIEWS = "SELECT 1 AS user_id, 'a' AS item_id, 4 AS rating, 'a long review' AS body"
ROW = (1, "a", 4, None)


@pytest.fixture
def con():
    with duckdb.connect() as con:
        yield con


@pytest.mark.parametrize(
    ("ids", "id_type"),
    [
        ("[1, 2]::INTEGER[]", "INTEGER"),
        ("[1::HUGEINT << 126, (1::HUGEINT << 126) + 1]", "HUGEINT"),
        ("[18446744073709551615, 1]::UBIGINT[]", "UBIGINT"),
        ("[uuid(), uuid()]", "UUID"),
        ("['a', 'b']::ENUM('b', 'a')[]", "VARCHAR"),
        ("['7', ' 007']", "VARCHAR"),
        ("[17850.0, 7.5]::DOUBLE[]", "DOUBLE"),
    ],
)
def test_id_types_are_preserved(stage_source, workspace, con, ids, id_type):
    con.execute(f"CREATE TABLE t AS SELECT unnest({ids}) AS user_id, 1 AS item_id")
    staged, rows = stage_source("t", con)
    assert staged.id_types["user"] == id_type
    assert [row[:2] for row in rows] == con.table("t").fetchall()
    con.execute("SET enable_external_access = false")
    table = open_input(workspace, *find_inputs(workspace, "t", con), ReadOptions())
    assert table.column_types[0] == id_type
    assert (
        workspace.con.sql(f"SELECT c0, c1 FROM {table.view}").fetchall()
        == con.table("t").fetchall()
    )


@pytest.mark.parametrize(
    "setting", ["enable_external_access = false", "disabled_filesystems = 'LocalFileSystem'"]
)
def test_connection_without_file_access_is_read_in_its_transaction(stage_source, con, setting):
    con.execute(f"SET {setting}; BEGIN; CREATE TABLE reviews AS {REVIEWS}")
    assert stage_source("reviews", con)[1] == [ROW]
    assert len(con.commit().table("reviews")) == 1


def test_each_typed_source_yields_the_same_cells(stage_source, workspace, con, tmp_path):
    con.execute(f'CREATE SCHEMA shop; CREATE VIEW shop."my reviews" AS {REVIEWS}')
    con.sql(REVIEWS).write_parquet(str(tmp_path / "a.parquet"))
    table = con.sql(REVIEWS).to_arrow_table()
    sources = [
        'shop."my reviews"',
        f"-- a note\n{REVIEWS};",
        con.sql(REVIEWS),
    ]
    sources += [table, table.to_reader(), table.to_pandas(), tmp_path / "a.parquet"]
    sources += [pl.from_arrow(table), pl.from_arrow(table).lazy()]
    for source in sources:
        assert read_cells(workspace, source, con) == (
            table.column_names,
            [(1, "a", 4, "a long review")],
        )
    assert stage_source("VALUES (1, 'a', 4)", con)[1] == [ROW]


def test_frame_rows_with_blanks_are_dropped(stage_source, caplog):
    frame = pd.DataFrame({"user": [17850.0, None, 1, 1], "item": ["a", "a", "", "a"]})
    _, rows = stage_source(frame.assign(rating=[4, 4, 4, float("inf")]))
    assert rows == [(17850, "a", 4, None)]
    assert "left out 3 rows" in caplog.text


@pytest.mark.parametrize(("late_value", "first_value"), [(2.5, 0), ("007", "0"), (2**70, "0")])
def test_object_of_another_type_after_the_sample_is_preserved(
    stage_source, late_value, first_value
):
    items = pd.Series([n % 9 for n in range(3001)], dtype=object)
    items[2999] = late_value
    _, rows = stage_source(pd.DataFrame({"user": [n % 50 for n in range(3001)], "item": items}))
    assert (rows[0][1], str(rows[2999][1])) == (first_value, str(late_value))


def test_mixed_dates_and_datetimes_preserve_the_time_of_day(stage_source):
    times = pd.Series([date(2024, 1, 30), datetime(2024, 1, 31, 9), None], dtype=object)
    _, rows = stage_source(pd.DataFrame({"user": 1, "item": [1, 2, 3], "time": times}))
    assert [row[3] for row in rows] == [datetime(2024, 1, 30), datetime(2024, 1, 31, 9), None]


FRAME = pd.DataFrame({"user_id": [1], "item_id": ["a"], "rating": [4]})
POLARS = pl.from_pandas(FRAME)


@pytest.mark.parametrize(
    "frame",
    [
        FRAME.assign(month=pd.Period("2024-01")),
        FRAME.assign(month=pd.Categorical([pd.Period("2024-01")])),
        FRAME.assign(band=pd.cut(FRAME["rating"], [0, 3, 5])),
        FRAME.assign(gap=pd.Timedelta(days=-1), note=[object()], z=1j, tags=[{}]),
        FRAME.astype({"rating": "float16", "item_id": "category", "user_id": "category"}),
        FRAME.set_index("user_id", drop=False),
        FRAME.set_index(["user_id", "item_id"], drop=False),
        FRAME.set_index("user_id", append=True),
        FRAME.groupby(["user_id", "item_id"])["rating"].mean(),
        POLARS.with_columns(band=pl.Series(["(3, 5]"], dtype=pl.Categorical)),
        POLARS.with_columns(note=pl.Series([object()], dtype=pl.Object)),
        POLARS.with_columns(order_id=pl.Series([1], dtype=pl.Int128)),
    ],
)
def test_frame_is_read_with_any_index_or_dtypes(stage_source, frame):
    assert stage_source(frame)[1] == [ROW]


@pytest.mark.parametrize("frame", [pd.DataFrame(), FRAME[:0], pl.DataFrame()])
def test_frame_with_no_rows_is_an_empty_table(workspace, frame):
    assert open_input(workspace, *find_inputs(workspace, frame, None), ReadOptions()).is_empty()


def test_integral_doubles_and_integers_are_the_same_ids(stage_source):
    sources = [pa.table({"user": [user], "item": [item]}) for user, item in ((7.0, 7.0), (7, "x"))]
    assert [row[:2] for row in stage_source(sources)[1]] == [(7, "7"), (7, "x")]


@pytest.mark.parametrize(
    "time",
    ["TIMESTAMPTZ '2024-01-31 09:00:00+09'", "DATE '2024-01-31'", "1706659200", "'31/01/2024'"],
)
def test_times_become_utc(stage_source, con, time):
    con.execute("SET TimeZone = 'America/New_York'")
    assert stage_source(f"{REVIEWS}, {time} AS created_at", con)[1][0][3] == datetime(2024, 1, 31)


def test_text_ratings_in_a_table_are_checked(stage_source, con):
    with pytest.raises(CfsqlError, match="row 2: the rating 'five'"):
        stage_source("FROM (VALUES (1, 1, '4'), (1, 2, 'five')) t(user_id, item_id, rating)", con)


def test_source_query_runs_once(stage_source, workspace, con):
    con.execute("CREATE SEQUENCE calls")
    con.execute("CREATE VIEW v AS SELECT nextval('calls') user_id, 1 item_id FROM range(500)")
    assert [row[0] for row in stage_source("v", con)[1]] == list(range(1, 501))
    assert con.sql("SELECT nextval('calls')").fetchall() == [(501,)]


def read_connection_state(con):
    views = ["duckdb_settings()", "duckdb_tables()", "duckdb_views() WHERE NOT internal"]
    return [con.sql(f"SELECT #1, #2, #5 FROM {view} ORDER BY ALL").fetchall() for view in views]


@pytest.mark.parametrize(
    "invalid_source",
    [
        "reviws",
        "nowhere.reviews",
        "SELECT nothing FROM reviews",
        "SELECT FROM WHERE",
        "DROP TABLE reviews",
        "SELECT 1; DROP TABLE reviews",
        "SELECT 1 AS who",
        "FROM reviews LIMIT 0",
        "con",
    ],
)
def test_invalid_source_leaves_the_callers_transaction_open(
    stage_source, workspace, con, invalid_source
):
    con.execute(f"BEGIN; CREATE TEMP TABLE reviews AS {REVIEWS}")
    before = read_connection_state(con)
    with pytest.raises(CfsqlError):
        stage_source(invalid_source, con)
    assert len(read_cells(workspace, "reviews", con)[1]) == 1
    assert read_connection_state(con) == before
    con.execute("COMMIT")
    assert len(con.table("reviews")) == 1


def test_partly_fetched_result_does_not_block_the_source(workspace, con):
    con.execute(f"BEGIN; CREATE TABLE reviews AS {REVIEWS}; CREATE TABLE log (n BIGINT)")
    for source in ("reviews", "FROM reviews", con.table("reviews")):
        con.execute("INSERT INTO log FROM range(300000) RETURNING n").fetchone()
        assert len(read_cells(workspace, source, con)[1]) == 1
    assert len(con.commit().table("log")) == 900000


@pytest.mark.parametrize("name", ["shop.duckdb", "hard.csv", "soft.csv", "*", "", "other.duckdb"])
@posix_only
@pytest.mark.slow
def test_open_database_is_rejected_and_stays_locked(stage_source, tmp_path, name):
    with duckdb.connect(tmp_path / "shop.duckdb") as con:
        con.execute(f"ATTACH '{tmp_path}/other.duckdb'")
        (tmp_path / "hard.csv").hardlink_to(tmp_path / "shop.duckdb")
        (tmp_path / "soft.csv").symlink_to("shop.duckdb")
        with pytest.raises(CfsqlError, match="is a DuckDB database"):
            stage_source(tmp_path / name)
        lock = (
            "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'r+'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
        )
        for database in ("shop.duckdb", "other.duckdb"):
            child = subprocess.run(
                [sys.executable, "-c", lock, tmp_path / database], capture_output=True
            )
            assert b"BlockingIOError" in child.stderr


def test_file_that_the_caller_has_open_is_read(stage_source, write_file):
    path = write_file("1,a,4\n")
    with path.open(), path.open("a"):
        assert stage_source(path)[1] == [ROW]


def test_read_only_database_is_a_source_only_through_a_connection(stage_source, tmp_path):
    with duckdb.connect(tmp_path / "shop.duckdb") as con:
        con.execute(f"CREATE TABLE reviews AS {REVIEWS}")
    with duckdb.connect(tmp_path / "shop.duckdb", read_only=True) as con:
        assert stage_source("reviews", con)[1] == [ROW]
    with pytest.raises(CfsqlError, match="--db"):
        stage_source(tmp_path / "shop.duckdb")


def test_unsupported_source_type_is_an_error(stage_source):
    with pytest.raises(CfsqlError, match="Cannot read a source of type int"):
        stage_source(42)


def test_hugeint_ids_stay_distinct_when_dates_are_text(stage_source):
    query = f"SELECT {2**100} + range AS user_id, 1 AS item_id, '31/01/2024' AS date FROM range(2)"
    assert [row[0] for row in stage_source(query, duckdb.connect())[1]] == [2**100, 2**100 + 1]
