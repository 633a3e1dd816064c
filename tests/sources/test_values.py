"""Parsing of IDs, numbers and times from text."""

from datetime import datetime
from uuid import UUID

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cfsql.errors import CfsqlError

pytestmark = pytest.mark.slow

UUID_TEXT = "3f2504e0-4f89-41d3-9a0c-0305e82c3301"


@pytest.fixture
def workspace(shared_workspace):
    return shared_workspace


def format_csv(name, values, delimiter=";"):
    """Return a file's text, with `values` in the column `name` and constants in the others."""
    defaults = {"user": "1", "item": "2", "rating": "3"}
    rows = [
        {**defaults, name: name}.keys(),
        *({**defaults, name: value}.values() for value in values),
    ]
    return "".join(delimiter.join(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("texts", "id_type", "ids"),
    [
        (["1", "4294967297", "-3", "0"], "BIGINT", [1, 4294967297, -3, 0]),
        (["17850.0", "17850", "1e+05"], "BIGINT", [17850, 17850, 100000]),
        (["9007199254740993.0"], "BIGINT", [9007199254740993]),
        ([" 7 ", "NA", "NULL", "8"], "BIGINT", [7, 8]),
        ([UUID_TEXT, "null"], "UUID", [UUID(UUID_TEXT)]),
        (["007", "7"], "VARCHAR", None),
        (["7.5", "8"], "VARCHAR", None),
        (["1e2", "100"], "VARCHAR", None),
        (["+7", "0x10", "1_000"], "VARCHAR", None),
        (["9223372036854775808", "9223372036854775809"], "VARCHAR", None),
        ([UUID_TEXT, UUID_TEXT.upper()], "VARCHAR", None),
        (["NA", "FR"], "VARCHAR", None),
    ],
)
def test_ids_are_typed_only_if_lossless(stage_source, write_file, texts, id_type, ids):
    staged, rows = stage_source(write_file(format_csv("user", texts)))
    assert staged.id_types["user"] == id_type
    assert [row[0] for row in rows] == (ids or texts)


@pytest.mark.parametrize(("dtype", "limit"), [(pa.float32(), 2**24), (pa.float64(), 2**53)])
def test_floating_point_ids_are_rejected_from_precision_limit(stage_source, dtype, limit):
    assert (
        stage_source(pa.table({"user": pa.array([limit - 1], dtype), "item": [1]}))[1][0][0]
        == limit - 1
    )
    with pytest.raises(CfsqlError, match=f"user has the floating-point id .* From {limit:,} up"):
        stage_source(pa.table({"user": pa.array([float(-limit)], dtype), "item": [1]}))


@pytest.mark.parametrize("value", [2.0**53, 2.0**64])
def test_large_ids_exported_from_floating_point_are_rejected(stage_source, write_file, value):
    with pytest.raises(CfsqlError, match="item has the floating-point id"):
        stage_source(write_file(format_csv("item", ["1", repr(value)])))


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text("01e.-x'é", min_size=1, max_size=4), min_size=1, max_size=6))
def test_text_ids_round_trip(stage_source, write_file, texts):
    texts = ["1", *texts, "word"]
    assert [row[1] for row in stage_source(write_file(format_csv("item", texts)))[1]] == texts


def test_fraction_and_code_after_sample_are_preserved(stage_source, write_file):
    _, rows = stage_source(write_file("1,7,4\n" * 30_000 + "1,007,3.5\n"))
    assert (rows[0], rows[-1]) == ((1, "7", 4, None), (1, "007", 3.5, None))


def test_files_with_different_id_types_merge_as_text(stage_source, write_file):
    staged, rows = stage_source([write_file("1,7,4\n", "a.csv"), write_file("1,007,3\n", "b.csv")])
    assert (staged.id_types["user"], [row[1] for row in rows]) == ("BIGINT", ["7", "007"])


def test_ids_are_unchanged_for_model_with_text_ids(stage_source, write_file):
    _, rows = stage_source(
        write_file("17850.0,7.0,4\n"), id_types={"user": "VARCHAR", "item": "INTEGER"}
    )
    assert rows == [("17850.0", 7, 4, None)]


def test_blank_nan_and_infinite_rows_are_dropped_and_counted(stage_source, write_file, caplog):
    invalid_rows = ",a,1\n1, ,1\n1,a,\n1,a,NaN\n1,a,inf\n1,a,-Infinity\n1,a,n/a\n1,a\n"
    _, rows = stage_source(write_file(f"user,item,rating\n1,a,0\n{invalid_rows}\n,,\n1,b,-10\n"))
    assert rows == [(1, "a", 0, None), (1, "b", -10, None)]
    assert "left out 8 rows" in caplog.text


def test_missing_option_drops_unrated_values(stage_source, write_file, caplog):
    _, rows = stage_source(
        write_file(format_csv("rating", ["0", "0.0", "Skip", "4"])), missing=["0", "skip"]
    )
    assert [row[2] for row in rows] == [4]
    assert "left out 3 rows" in caplog.text


def test_non_numeric_rating_error_names_line(stage_source, write_file):
    path = write_file("user,item,rating\n\n" + "1,five,4\n" * 29_997 + "1,2,five\n1,2,six\n")
    with pytest.raises(CfsqlError, match="line 30,000: the rating 'five' is not a number"):
        stage_source(path)


def test_error_escapes_terminal_control_characters(stage_source, write_file):
    with pytest.raises(CfsqlError) as error_info:
        stage_source(write_file(format_csv("rating", ["\x1b[31mred"])))
    assert "\\x1b[31mred" in str(error_info.value)


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [
        (["3,5", "4", "1,234"], [3.5, 4, 1.234]),
        (["3.5", "1,234", "1.234"], [3.5, 1234, 1.234]),
        (["1.234,5", "1.234"], [1234.5, 1234]),
        (["1,234,567", "1,234"], [1234567, 1234]),
        (["1\u00a0234", "1 234 567"], [1234, 1234567]),
        (["−2", "(2)", "2-", "+2", "2e0"], [-2, -2, -2, 2, 2]),
        (["0.125", "4.125"], [0.125, 4.125]),
        (["TRUE", "false"], [1, 0]),
    ],
)
def test_number_formats_are_parsed(stage_source, write_file, texts, numbers):
    assert [row[2] for row in stage_source(write_file(format_csv("rating", texts)))[1]] == numbers


@pytest.mark.parametrize(
    ("texts", "point", "comma"), [("1,234", 1234, 1.234), ("1.234", 1.234, 1234)]
)
def test_ambiguous_decimal_mark_requires_option(stage_source, write_file, texts, point, comma):
    path = write_file(format_csv("rating", ["2", texts]))
    with pytest.raises(CfsqlError, match=f"line 3: the rating '{texts}'(?s:.*)decimal="):
        stage_source(path)
    assert stage_source(path, decimal="point")[1][1][2] == point
    assert stage_source(path, decimal="comma")[1][1][2] == comma


def test_three_decimals_in_comma_delimited_file_are_fraction(stage_source, write_file):
    assert stage_source(write_file(format_csv("rating", ["4.125", "3.000"], ",")))[1][0][2] == 4.125


TIMESTAMP, DAY = datetime(2024, 1, 31, 21, 30), datetime(2024, 1, 31)


@pytest.mark.parametrize(
    ("texts", "time"),
    [
        (["1706736600", "1706736600.0"], TIMESTAMP),
        ([f"1706736600{zeros}" for zeros in ("", "000", "000000", "000000000")], TIMESTAMP),
        (
            [
                *(f"2024-01-31T21:30:00{zone}" for zone in ("", "Z", ".000", "+00:00", " UTC")),
                "2024-02-01 03:00:00+05:30",
                "2024-01-31 16:30:00 -0500",
                "2024-01-31 16:30-05",
                "2024-01-31 22:30:00 +0100 CET",
                "Wed Jan 31 13:30:00 -0800 2024",
                *(f"Wed, 31 Jan 2024 21:30:00 {zone}" for zone in ("GMT", "UT", "Z", "-0000")),
                "Wed, 31 Jan 2024 22:30:00 +0100 (CET)",
                "Thu, 1 Feb 2024 03:00:00 +0530",
                "31 Jan 24 18:00 -0330",
                "Wed, 31 Jan 2024 16:30:00 EST",
                "Wed, 31 Jan 2024 14:30:00 PDT",
                "2024-01-31 9:30:00 PM",
                "2024/01/31 21:30",
                "1/31/2024 9:30 PM",
            ],
            TIMESTAMP,
        ),
        (["20240131213000", "31.01.2024 21:30:00"], TIMESTAMP),
        (["45322.8958333"], TIMESTAMP),
        (["20240131", "2024-01-31", "31/1/24", "31-Jan-2024", "31-01-2024"], DAY),
        (["45322", "January 31, 2024", "31 Jan 2024"], DAY),
    ],
)
def test_time_formats_are_parsed(stage_source, write_file, texts, time):
    """A column has one unit for its numbers and one order of day and month."""
    times = [row[3] for row in stage_source(write_file(format_csv("time", [*texts, ""])))[1]]
    assert times == [time] * len(texts) + [None]


@pytest.mark.parametrize("text", ["30 Feb 2024 21:30:00 GMT", "31 Jan 2024 21:30:00 CET"])
def test_rfc_2822_time_with_invalid_day_or_zone_is_rejected(stage_source, write_file, text):
    with pytest.raises(CfsqlError, match=f"'{text}' is not a time"):
        stage_source(write_file(format_csv("time", ["31 Jan 2024 21:30:00 GMT", text])))


def test_one_late_date_determines_day_month_order(stage_source, write_file):
    _, rows = stage_source(write_file(format_csv("date", ["01/02/2024"] * 5000 + ["13/02/2024"])))
    assert rows[0][3] == datetime(2024, 2, 1)


def test_ambiguous_date_order_requires_option(stage_source, write_file):
    path = write_file(format_csv("date", ["01/01/2024", "01/02/2024 09:30"]))
    with pytest.raises(CfsqlError, match=r"line 3: .*\n.*date_format='%d/%m/%Y'"):
        stage_source(path)
    assert stage_source(path, date_format="%d/%m/%Y")[1][1][3] == datetime(2024, 2, 1, 9, 30)
    assert stage_source(path, date_format="%m/%d/%Y")[1][1][3] == datetime(2024, 1, 2, 9, 30)
    with pytest.raises(CfsqlError, match="date_format= takes a pattern"):
        stage_source(path, date_format="%Q")


@pytest.mark.parametrize("texts", ["soon", "2024-02-30", "01/13/2024"])
def test_unparsable_time_is_rejected(stage_source, write_file, texts):
    path = write_file(format_csv("date", ["13/01/2024", texts]))
    with pytest.raises(CfsqlError, match=r"line \d: the time"):
        stage_source(path)
    assert {row[3] for row in stage_source(path, time_col="none")[1]} == {None}
