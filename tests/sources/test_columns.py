"""Role inference, wide matrices, and the feedback type."""

from collections import Counter
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from cfsql.errors import CfsqlError
from cfsql.sources import ReadOptions
from cfsql.sources.feedback import (
    BINS_PER_UNIT,
    HISTOGRAM_LIMIT,
    classify_feedback,
    find_off_scale_value,
)
from cfsql.sources.ratings import read_ratings

NOON = datetime(2024, 1, 31, 12)


@pytest.fixture
def workspace(shared_workspace):
    return shared_workspace


@pytest.mark.parametrize(
    ("content", "options", "row"),
    [
        ("ann,tea\n", {}, ("ann", "tea", 1, None)),
        ("1,2,1706702400\n", {}, (1, 2, 1, NOON)),
        ("1,2,2024-01-31 12:00:00,4\n", {}, (1, 2, 4, NOON)),
        ("u,a,4,2\n", {}, ("u", "a", 4, datetime(1970, 1, 1, 0, 0, 2))),
        ("1,2,4\n", {"user_col": 2}, (2, 1, 4, None)),
        (
            "x,1,2,4,y\n",
            {"user_col": 2, "item_col": 3, "rating_col": 4, "time_col": "none"},
            (1, 2, 4, None),
        ),
        ("who,sku_ref,stars\n1,2,4\n", {"user_col": "WHO", "item_col": 2}, (1, 2, 4, None)),
        (
            "a,b\nann,tea\n",
            {"header": "yes", "user_col": 1, "item_col": 2},
            ("ann", "tea", 1, None),
        ),
        ("user,item\n", {"header": "no"}, ("user", "item", 1, None)),
        ("1~2~4\n", {"delimiter": "~"}, (1, 2, 4, None)),
        ("order_id,customer,product,price\n9,1,2,4.5\n", {}, (1, 2, 1, None)),
        (
            "user,title,rating,avg_rating,release_date\n1,Up,4,3,2009-05-29\n",
            {},
            (1, "Up", 4, None),
        ),
        ("user,item,rating_date,Book-Rating\n1,2,2024-01-31 12:00,4\n", {}, (1, 2, 4, NOON)),
        ("user,item,rating\n1,2,4\n", {"rating_col": "none"}, (1, 2, 1, None)),
    ],
)
def test_roles_are_inferred_from_names_and_positions(
    stage_source, write_file, content, options, row
):
    assert stage_source(write_file(content), **options)[1] == [row]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (
            "user,thing,stars\n1,2,4\n",
            {},
            "no item column. Its columns: user, thing, stars.\n.*item_col='thing'",
        ),
        ("who,what\n1,2\n", {}, "no user column"),
        ("user,item,bewertung\n1,2,4\n", {}, "rating_col='bewertung'"),
        (
            "user,item,num_plays,num_clicks\n1,2,4,5\n",
            {},
            "several columns that could be the rating",
        ),
        ("1,2,4,2.55\n", {}, "several columns that could be the rating"),
        ("1,2,3,4,5\n", {}, "5 columns and no header"),
        ("user,item\n1,2\n", {"rating_col": "stars"}, "no column 'stars' for rating_col="),
        ("1,2\n", {"item_col": 3}, "a position from 1 to 2"),
        ("1,2\n", {"user_col": 1, "item_col": 1}, "the same column"),
        ("1,2\n", {"feedback": "explicit"}, "no column of ratings"),
        ("1,2\n", {"encoding": "klingon"}, "not known"),
        ("3,1,2,3\n3,2,2,1\n", {"wide": True, "header": "no"}, "column 1 repeats '3'"),
        ("7,1,2,3\n8,2,2,1\n", {"wide": True}, "header='yes'"),
        ("user,a,b\n1,2,3\n2,x,1\n", {"wide": True}, "line 3: the rating 'x'"),
    ],
)
def test_ambiguous_columns_error_names_option(stage_source, write_file, content, options, message):
    with pytest.raises(CfsqlError, match=message):
        stage_source(write_file(content), **options)


@pytest.mark.parametrize(
    ("content", "options", "users", "items"),
    [
        ("name,Up,It\nann,5,\nbob,NA,1.5\n", {}, ["ann", "bob"], ["Up", "It"]),
        (",10,20\n7,5,\n8,,1.5\n", {}, [7, 8], [10, 20]),
        ("userId;007;7\n7;5;\n8;;1,5\n", {}, [7, 8], ["007", "7"]),
        ("ann,5,\nbob,,1.5\n", {}, ["ann", "bob"], [1, 2]),
        ("Up,It\n5,0\n0,1.5\n", {"user_col": "none", "missing": 0}, [1, 2], ["Up", "It"]),
        ("1,5.0,99\n1,99.0,1.5\n", {"skip_col": 1, "missing": 99}, [1, 2], [1, 2]),
    ],
)
def test_wide_matrix_is_unpivoted(stage_source, write_file, content, options, users, items, caplog):
    _, rows = stage_source(write_file(content), wide=True, **options)
    assert rows == [(users[0], items[0], 5, None), (users[1], items[1], 1.5, None)]
    assert "left out" not in caplog.text


def test_pandas_pivot_is_unpivoted(stage_source):
    frame = pd.DataFrame({"user": [7, 8], "item": [10, 20], "rating": [5, 1.5]})
    matrix = frame.pivot(index="user", columns="item", values="rating")
    assert stage_source(matrix, wide=True)[1] == [(7, 10, 5, None), (8, 20, 1.5, None)]


GENERATOR = np.random.default_rng(0)
STARS = GENERATOR.choice([1, 2, 3, 4, 5], 2000, p=[0.05, 0.05, 0.1, 0.2, 0.6])
LOW_STARS = GENERATOR.choice([1, 2, 3, 4, 5], 2000, p=[0.6, 0.33, 0.04, 0.02, 0.01])


@pytest.mark.parametrize(
    ("name", "values", "feedback"),
    [
        ("value", STARS, "explicit"),
        ("rating", [*GENERATOR.geometric(0.4, 2000), 60, 555], "implicit"),
        ("stars", LOW_STARS, "explicit"),
        ("rating", LOW_STARS, "explicit"),
        ("rating", GENERATOR.choice([-1, 1], 2000, p=[0.93, 0.07]), "explicit"),
        ("value", GENERATOR.choice([0, 1], 2000, p=[0.95, 0.05]), "explicit"),
        ("rating", GENERATOR.choice([1, 5], 2000, p=[0.7, 0.3]), "explicit"),
        ("weight", STARS, "explicit"),
        ("weight", GENERATOR.choice([1, 3, 5], 2000), "implicit"),
        ("value", GENERATOR.choice([1, 3, 5], 2000, p=[0.6, 0.2, 0.2]), "implicit"),
        ("rating", GENERATOR.geometric(0.7, 2000), "implicit"),
        ("rating", STARS * 20, "explicit"),
        ("rating", GENERATOR.uniform(-10, 10, 2000), "explicit"),
        ("rating", GENERATOR.integers(0, 6, 2000) * 2, "explicit"),
        ("rating", [1, 1, 1], "explicit"),
        ("stars", [5], "explicit"),
        ("weight", GENERATOR.lognormal(5, 2, 2000), "implicit"),
        ("rating", GENERATOR.geometric(0.4, 2000), "implicit"),
        ("rating", [1] * 2000, "implicit"),
        ("value", [1, 1, 1], "implicit"),
        ("value", [1, 1, 660], "implicit"),
    ],
)
def test_feedback_is_classified_from_values(name, values, feedback):
    assert classify_feedback(build_histogram(values), name) == feedback


@pytest.mark.parametrize(
    ("name", "values", "options", "feedback"),
    [
        ("rating", STARS, {}, "explicit"),
        ("rating", [*GENERATOR.geometric(0.4, 2000), 60, 555], {}, "implicit"),
        ("rating", GENERATOR.uniform(-10, 10, 2000), {}, "explicit"),
        ("weight", GENERATOR.choice([1, 3, 5], 2000), {}, "implicit"),
        ("plays", STARS, {}, "implicit"),
        ("Order Qty", [2], {}, "implicit"),
        ("rating", STARS, {"feedback": "binary"}, "binary"),
        ("plays", [2], {"feedback": "binary"}, "binary"),
    ],
)
def test_source_feedback_follows_name_values_and_option(
    stage_source, name, values, options, feedback
):
    ids = np.arange(len(values))
    staged, _ = stage_source(pa.table({"user": ids, "item": ids, name: values}), **options)
    assert staged.feedback == feedback


def build_histogram(values):
    return Counter(
        round(float(np.clip(value, -HISTOGRAM_LIMIT, HISTOGRAM_LIMIT)) * BINS_PER_UNIT)
        for value in values
    )


def make_ratings_table(values):
    rows = np.arange(len(values))
    return pa.table({"user": rows // 7, "item": rows % 101, "rating": values})


@pytest.mark.parametrize(
    ("values", "outlier"),
    [
        *(([*STARS, outlier], outlier) for outlier in (10, 7, 0, -1)),
        ([*LOW_STARS, 10], 10),
        ([*STARS * 2, 11], 11),
        *(([*STARS, *[code] * 700], code) for code in (-1, 0, 9, 99)),
        (STARS * 2 * (GENERATOR.random(2000) < 0.4), 0),
    ],
)
def test_off_scale_value_is_detected(values, outlier):
    rest = [value for value in values if value != outlier]
    expected = (outlier, min(rest), max(rest))
    assert find_off_scale_value(build_histogram(values), "rating", False) == expected
    assert find_off_scale_value(build_histogram(rest), "rating", False) is None
    assert classify_feedback(build_histogram(rest), "rating") == "explicit"


@pytest.mark.slow
@pytest.mark.parametrize(("values", "outlier"), [([*STARS, 10], 10), ([*STARS, *[-1] * 700], -1)])
def test_off_scale_value_is_rejected(stage_source, values, outlier):
    with pytest.raises(CfsqlError, match=f"missing='{outlier}',"):
        stage_source(make_ratings_table(values))
    staged, rows = stage_source(make_ratings_table(values), missing=outlier)
    assert staged.feedback == "explicit"
    assert [row[2] for row in rows] == [value for value in values if value != outlier]
    assert stage_source(make_ratings_table(values), feedback="explicit")[0].row_count == len(values)


@pytest.mark.slow
def test_mixed_feedback_types_require_option(stage_source, write_file):
    files = [
        write_file("user,item,stars\n1,2,5\n", "a.csv"),
        write_file("user,item\n1,3\n", "b.csv"),
    ]
    with pytest.raises(CfsqlError, match="feedback="):
        stage_source(files)
    assert stage_source(files, feedback="binary")[0].row_count == 2


def test_event_types_and_steps_are_parsed_and_blank_quantity_is_one(workspace, write_file):
    path = write_file("user,item,event_type,qty,n\n1,a, View ,,1\n1,b,buy,3,2.0\n2,a,,NaN,\n")
    (table,) = read_ratings(workspace, path, ReadOptions(order_col="n"), None).tables
    rows = workspace.con.sql(f"SELECT event, rating, step FROM {table.view} WHERE usable")
    assert rows.fetchall() == [("View", 1, 1), ("buy", 3, 2), (None, 1, None)]
    assert set(table.mapping.roles) == {"user", "item", "rating", "event", "order"}


def test_fractional_order_is_rejected(stage_source, write_file):
    with pytest.raises(CfsqlError, match=r"line 3: the order '2\.5' is not an integer"):
        stage_source(write_file("user,item,n\n1,a,1\n1,b,2.5\n"), order_col="n")
