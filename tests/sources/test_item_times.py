"""The choice of the column with publication times, and the parsing of its values."""

import logging
from datetime import UTC, date, datetime, timedelta, timezone

import pyarrow
import pytest

from cfsql.errors import CfsqlError
from cfsql.sources import ReadOptions, stage_attributes
from cfsql.sources.columns.names import rank_publication_name
from cfsql.sources.item_times import ItemTimeReader

DAYS = [datetime(2024, 1, 31), datetime(2024, 2, 1), datetime(2023, 12, 5)]
TIMES = [day + timedelta(hours=21, minutes=30) for day in DAYS]
INDIA = timezone(timedelta(hours=5, minutes=30))


def to_epoch(time):
    return int(time.replace(tzinfo=UTC).timestamp())


def to_india(time):
    return time.replace(tzinfo=UTC).astimezone(INDIA)


@pytest.fixture
def read_times(shared_workspace):
    """A function that returns the name of the column that is used, and the time of each ID."""

    def read_times(source, column=None, id_type="BIGINT", **option_values):
        workspace, options = shared_workspace, ReadOptions(**option_values)
        staged = stage_attributes(workspace, source, "item", id_type, options)
        reader = ItemTimeReader(workspace, staged.table, staged.source, options)
        chosen, table = reader.stage_times(column, None)
        if table is None:
            return None, None
        rows = workspace.con.table(table)
        assert rows.columns == ["item_id", "published_at"]
        assert list(map(str, rows.types)) == [id_type, "TIMESTAMP"]
        return chosen.name, dict(rows.fetchall())

    return read_times


@pytest.fixture(params=["csv", "arrow"])
def make_items(request, write_csv):
    """A function that returns a source of columns, as text or typed, with IDs from 0."""

    def make_items(**columns):
        columns = {"item_id": list(range(len(next(iter(columns.values()))))), **columns}
        return write_csv(**columns) if request.param == "csv" else pyarrow.table(columns)

    return make_items


FORMATS = {
    "timestamp": (TIMES, lambda time: time),
    "timestamptz": (TIMES, to_india),
    "date": (DAYS, datetime.date),
    "iso_with_offset": (TIMES, lambda time: to_india(time).isoformat()),
    "iso_with_z": (TIMES, lambda time: f"{time:%Y-%m-%dT%H:%M:%S}Z"),
    "day_first": (TIMES, lambda time: f"{time:%d/%m/%Y %H:%M}"),
    "month_first": (TIMES, lambda time: f"{time:%m/%d/%y %I:%M %p}"),
    "month_name": (DAYS, lambda time: f"{time:%B %d, %Y}"),
    "seconds": (TIMES, to_epoch),
    "milliseconds": (TIMES, lambda time: 1000 * to_epoch(time)),
    "float_seconds": (TIMES, lambda time: float(to_epoch(time))),
    "packed_date": (DAYS, lambda time: int(f"{time:%Y%m%d}")),
    "serial_days": (DAYS, lambda time: (time - datetime(1899, 12, 30)).days),
}


@pytest.mark.parametrize(("times", "format_time"), FORMATS.values(), ids=FORMATS)
def test_each_format_gives_the_same_times(read_times, make_items, times, format_time):
    source = make_items(published_at=[*map(format_time, times), None])
    assert read_times(source) == ("published_at", dict(enumerate(times)))


@pytest.mark.parametrize(
    "values",
    [
        [
            "2024-01-31",
            "",
            "N/A",
            "0000-00-00",
            "unknown",
            "1970-01-01",
            "9999-12-31",
            "0001-01-01",
        ],
        ["31/01/2024", "-", "01/01/1900", "#N/A"],
        [20240131, 0, -1, 99991231, 19000101, 99999999],
        [45322, 0, -1],
        [1706659200, 0, -1],
        [date(2024, 1, 31), date.min, date.max, date(1899, 12, 30)],
    ],
    ids=lambda values: str(values[0]),
)
def test_placeholders_are_not_times(read_times, make_items, values, caplog):
    assert read_times(make_items(published_at=values)) == ("published_at", {0: DAYS[0]})
    assert "no publication time" not in caplog.text


def test_missing_values_are_not_times(read_times, make_items):
    source = make_items(published_at=["2024-01-31", "2000-01-01", "soon", "soon"])
    assert read_times(source, missing=("2000-01-01", "soon"))[1] == {0: DAYS[0]}


def test_unparsed_values_are_counted_in_a_warning(read_times, make_items, caplog):
    caplog.set_level(logging.INFO)
    source = make_items(date_added=["20240131", "20240201", "20231205", "2024", "soon"])
    assert read_times(source) == ("date_added", dict(enumerate(DAYS)))
    assert "Publication times: date_added, for 3 items." in caplog.text
    assert "2 item(s) have no publication time, because their date_added" in caplog.text


@pytest.mark.parametrize(
    "values",
    [[1995, 2003], ["1995", "2003"], [True, False], [17, 120_000], ["new", "old"], [None, None]],
    ids=str,
)
def test_column_without_times_is_skipped_unless_specified(read_times, make_items, values, caplog):
    source = make_items(release_date=values, genre=["a", "b"])
    assert read_times(source) == (None, None)
    assert not caplog.text
    with pytest.raises(CfsqlError, match="has no times for item_time_col='release_date'"):
        read_times(source, "release_date")


def test_list_column_is_not_used(read_times):
    source = pyarrow.table({"item_id": [1], "published_at": [DAYS]})
    assert read_times(source) == (None, None)


def test_names_rank_publication_before_creation():
    names = ["published_at", "article_publish_date", "Date Added", "releaseDate", "created_at_utc"]
    ranks = list(map(rank_publication_name, names))
    assert ranks == sorted(set(ranks))
    for name in ("pubDate", "launch_date", "first_published_at", "date_of_publication", "created"):
        assert rank_publication_name(name), name


@pytest.mark.parametrize(
    "name",
    [
        *("updated_at", "date_modified", "expires_at", "unpublished_at", "published_until"),
        *("author_created_at", "created_by", "release_year", "available", "date", ""),
    ],
)
def test_other_names_do_not_match(name):
    assert rank_publication_name(name) is None


def test_best_name_with_times_is_detected(read_times, make_items):
    source = make_items(updated_at=TIMES, created_at=TIMES, published=[1, 0, 1], launch_date=DAYS)
    assert read_times(source) == ("launch_date", dict(enumerate(DAYS)))


@pytest.mark.parametrize("column", ["went_live", "Went Live", "3"])
def test_option_selects_by_name_or_position(read_times, make_items, column):
    source = make_items(published_at=DAYS, went_live=TIMES)
    assert read_times(source, column) == ("went_live", dict(enumerate(TIMES)))


def test_none_turns_detection_off(read_times, make_items):
    assert read_times(make_items(published_at=DAYS), "none") == (None, None)


def test_position_selects_column_without_header(read_times, write_file):
    source = write_file("a1,Tea,2024-01-31\na2,Jam,2024-02-01\n")
    assert read_times(source, "3", "VARCHAR") == ("column3", {"a1": DAYS[0], "a2": DAYS[1]})


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ("published", "no column 'published' for item_time_col=.*\nIts columns: item_id, day"),
        ("7", "has no column '7' for item_time_col"),
        ("item_id", "item_id is the item's ID"),
    ],
)
def test_invalid_column_is_an_error(read_times, make_items, column, message):
    with pytest.raises(CfsqlError, match=message):
        read_times(make_items(day=DAYS), column)


def test_ambiguous_dates_need_date_format(read_times, make_items):
    source = make_items(published_at=["01/02/2024", "05/12/2023"])
    assert read_times(source) == (None, None)
    with pytest.raises(CfsqlError, match=r"the day or the month first\.\nGive date_format="):
        read_times(source, "published_at")
    assert read_times(source, date_format="%d/%m/%Y")[1] == dict(enumerate(DAYS[1:]))


def test_date_format_of_the_events_does_not_hide_other_times(read_times, make_items):
    source = make_items(published_at=[time.isoformat() for time in TIMES], created_at=DAYS)
    assert read_times(source, date_format="%d/%m/%Y")[1] == dict(enumerate(TIMES))


def test_times_of_events_are_not_detected(read_times):
    """The item predicts the day of a read, so the column is retained as an attribute."""
    item_ids = [index // 10 for index in range(400)]
    days = [DAYS[0] + timedelta(item + (i % 10 == 0)) for i, item in enumerate(item_ids)]
    source = pyarrow.table({"item_id": item_ids, "created_at": days})
    assert read_times(source) == (None, None)
    assert len(read_times(source, "created_at")[1]) == 40
