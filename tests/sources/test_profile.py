"""Each column's role is checked against its values."""

import re
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from cfsql.errors import CfsqlError
from cfsql.sources import ReadOptions
from cfsql.sources.columns import profile
from cfsql.sources.ratings import read_ratings

pytestmark = pytest.mark.slow

ROW_COUNT = 240
FIRST_ROWS = 1000
GENERATOR = np.random.default_rng(0)
LINE = np.arange(ROW_COUNT) + 1
USER = (LINE - 1) // 6 + 1
ITEM = GENERATOR.integers(100, 125, ROW_COUNT)
STARS = GENERATOR.choice([1, 2, 3, 4, 5], ROW_COUNT, p=[0.1, 0.1, 0.2, 0.3, 0.3])
QUANTITY = GENERATOR.integers(1, 4, ROW_COUNT)
LIKED = GENERATOR.random(ROW_COUNT) < 0.3
EVENT_TYPE = GENERATOR.choice(["pv", "cart", "buy"], ROW_COUNT)
TIME = [datetime(2024, 1, 1) + timedelta(hours=31 * row) for row in range(ROW_COUNT)]
SECONDS = 1704067200 + LINE * 9000
IDS = {"user_id": USER, "item_id": ITEM}


@pytest.fixture
def workspace(shared_workspace):
    return shared_workspace


def insert_blanks(values, fraction):
    return [None if row % 10 < 10 * fraction else str(value) for row, value in enumerate(values)]


def parse_error(stage_source, source, **options):
    """Return the error's first line, and each group of options in its second as a dict."""
    with pytest.raises(CfsqlError) as error_info:
        stage_source(source, **options)
    problem, hint = str(error_info.value).split("\n")
    groups = re.findall(r"(?:\w+=(?:'.*?'|\d+),? ?)+", hint)
    return problem, [dict(re.findall(r"(\w+)='?((?<=').*?(?=')|\d+)", group)) for group in groups]


@pytest.mark.parametrize(
    ("columns", "role", "name"),
    [
        ({"user_id": USER, "item_id": LINE, "product_id": ITEM}, "item", "product_id"),
        ({"user_id": USER, "item_id": LINE * 7919 % 1009, "sku": ITEM}, "item", "sku"),
        (
            {"user_id": USER, "item": (LINE - 1) % 6 + 1, "product_name": ITEM},
            "item",
            "product_name",
        ),
        ({"customer_id": LINE, "email": USER, "item_id": ITEM}, "user", "email"),
        ({"user_id": None, "anonymous_id": USER, "item_id": ITEM}, "user", "anonymous_id"),
        ({**IDS, "rating": ITEM % 5 + 0.5, "qty": QUANTITY}, "rating", "qty"),
        ({**IDS, "score": USER * 13, "qty": QUANTITY}, "rating", "qty"),
        ({**IDS, "bought": TIME, "joined": [TIME[user] for user in USER]}, "time", "bought"),
        ({**IDS, "when": SECONDS}, "time", "when"),
        ({**IDS, "time": STARS * 30, "qty": QUANTITY, "paid_at": TIME}, "time", "paid_at"),
        ({**IDS, "date": [TIME[item] for item in ITEM], "seen_at": TIME}, "time", "seen_at"),
        ({**IDS, "type": EVENT_TYPE}, "event", "type"),
    ],
)
def test_values_override_best_name_with_note(choose_roles, write_csv, caplog, columns, role, name):
    assert choose_roles(write_csv(**columns))[role] == name
    assert f"the {role} is {name}, " in caplog.text


def test_values_override_best_name_in_data_frame(stage_source):
    frame = pd.DataFrame({"user_id": None, "anonymous_id": USER, "item_id": LINE, "sku": ITEM})
    staged, _ = stage_source(
        frame.assign(rating=ITEM % 5 + 0.5, qty=QUANTITY, when=TIME, type=EVENT_TYPE)
    )
    assert list(staged.detected_format.column_names.values()) == [
        "anonymous_id",
        "sku",
        "qty",
        "when",
        "type",
    ]
    assert staged.row_count == ROW_COUNT


@pytest.mark.parametrize(
    ("columns", "role", "name"),
    [
        (
            {"customer_id": LINE // 2, "customer_unique_id": USER, "sku": ITEM},
            "user",
            "customer_unique_id",
        ),
        (
            {"customer_group_id": USER % 3, "customer_email": USER, "sku": ITEM},
            "user",
            "customer_email",
        ),
        ({"Name": USER, "Email": USER, "Lineitem sku": ITEM}, "item", "Lineitem sku"),
        ({"member": USER, "itemDescription": ITEM}, "item", "itemDescription"),
        ({"user_id": USER, "track_id": LINE * 7919 % 1009, "artist_id": ITEM}, "item", "track_id"),
        ({**IDS, "quantity": ITEM % 4 + 1}, "rating", "quantity"),
        ({**IDS, "timestamp": GENERATOR.permutation(ROW_COUNT)}, "time", "timestamp"),
        (
            {
                **IDS,
                "created_at": [TIME[user] for user in USER],
                "paid_at": insert_blanks(TIME, 0.8),
            },
            "time",
            "created_at",
        ),
        ({**IDS, "action": np.where(LIKED, "like", "dislike")}, "event", "action"),
    ],
)
def test_best_name_is_used_if_values_match(choose_roles, write_csv, columns, role, name):
    assert choose_roles(write_csv(**columns))[role] == name


@pytest.mark.parametrize(
    ("name", "yes", "no", "as_frame"),
    [
        ("thumbs_up", True, False, True),
        ("thumbs_up", True, False, False),
        ("is_recommended", "t", "f", False),
        ("voted_up", 1, 0, True),
        ("sentiment", "Like", "Dislike", True),
        ("feedback", "thumbs_up", "thumbs_down", False),
        ("action", "up", "down", False),
    ],
)
def test_likes_and_dislikes_are_ratings(stage_source, write_csv, name, yes, no, as_frame):
    columns = {**IDS, "hours": QUANTITY, name: np.where(LIKED, yes, no)}
    staged, rows = stage_source(pd.DataFrame(columns) if as_frame else write_csv(**columns))
    assert (staged.feedback, [row[2] for row in rows]) == ("explicit", list(LIKED))


@pytest.mark.parametrize(
    ("columns", "note"),
    [
        ({**IDS, "stars": STARS, "recommended": LIKED}, "not used: recommended"),
        ({**IDS, "gefaellt": LIKED}, "not used: gefaellt"),
        ({**IDS, "sent": TIME, "arrived": TIME}, "time_col='sent' or time_col='arrived'"),
        ({**IDS, "time": STARS * 30, "qty": QUANTITY}, "time holds no dates"),
        ({**IDS, "user_id": LINE}, "every user has one row"),
    ],
)
def test_unused_or_suspicious_column_is_logged(choose_roles, write_csv, caplog, columns, note):
    assert "time" not in choose_roles(write_csv(**columns))
    assert note in caplog.text


@pytest.mark.parametrize(
    ("columns", "problem", "hint"),
    [
        (
            {"user_id": USER, "item_id": LINE, "ref": ITEM},
            "differs on every row",
            {"item_col": "ref"},
        ),
        (
            {"user_id": USER, "order_item_id": (LINE - 1) % 3 + 1, "ref": ITEM},
            "numbers the lines",
            {"item_col": "ref"},
        ),
        (
            {
                "Bill": [f"#{row // 3}" for row in range(ROW_COUNT)],
                "user_id": USER,
                "Sum": ITEM / 7,
                "Our ref": ITEM,
            },
            "no item column",
            {"item_col": "Our ref"},
        ),
        ({**IDS, "stars": ITEM % 5}, "same on every row of each item", {"rating_col": "none"}),
        (
            {**IDS, "qty": QUANTITY, "not_interested": LIKED},
            "marks dislikes",
            {"rating_col": "qty"},
        ),
        ({**IDS, "disliked": LIKED}, "marks dislikes", {"rating_col": "none"}),
        ({**IDS, "qty": insert_blanks(QUANTITY, 0.4)}, "lose 96 .* qty is", {"rating_col": "none"}),
        (
            {"user_id": insert_blanks(USER, 0.7), "session_id": USER, "item_id": ITEM},
            "lose 168 .* user_id is",
            {"user_col": "session_id"},
        ),
        (
            (USER, TIME, ITEM, 0),
            "column 2 holds times",
            {"user_col": "1", "item_col": "3", "time_col": "2", "rating_col": "none"},
        ),
        (
            (USER, SECONDS, ITEM),
            "column 2 holds times",
            {"user_col": "1", "item_col": "3", "time_col": "2", "rating_col": "none"},
        ),
        ((USER, ITEM, QUANTITY, STARS), "could be the rating: 3 and 4", {"rating_col": "3"}),
    ],
)
def test_first_suggested_options_read_file(stage_source, write_csv, columns, problem, hint):
    path = write_csv(**columns) if isinstance(columns, dict) else write_csv(*columns)
    message, hints = parse_error(stage_source, path)
    assert re.search(problem, message)
    assert hints[0] == hint
    assert [row[:2] for row in stage_source(path, **hint)[1]] == list(zip(USER, ITEM, strict=True))


@pytest.mark.parametrize("first", [LINE, (LINE - 1) // 3])
def test_line_number_or_order_id_is_not_user(stage_source, write_csv, first):
    with pytest.raises(CfsqlError, match="column 1 is not the user"):
        stage_source(write_csv(first, USER, ITEM, STARS))
    assert stage_source(write_csv(first, ITEM, STARS))[0].row_count == ROW_COUNT


def test_column_option_bypasses_role_checks(stage_source, write_csv):
    path = write_csv(user_id=insert_blanks(USER, 0.7), item_id=LINE, product_id=ITEM, rating=5)
    _, rows = stage_source(path, user_col="user_id", item_col="item_id")
    assert [row[1] for row in rows] == [line for line in LINE if (line - 1) % 10 >= 7]


def test_small_source_skips_role_checks(stage_source, write_csv):
    path = write_csv(
        user_id=[1, 1, 2, 3], item_id=[1, 2, 3, 4], sku=[7, 7, 8, 8], rating=[5, 5, 3, 3]
    )
    assert stage_source(path)[0].column_summary == "user = user_id, item = item_id, rating = rating"


def test_duplicate_names_error_suggests_positions(stage_source, write_file):
    path = write_file("user,song_id,song_id\n1,2,3\n")
    for options in ({}, {"item_col": "song_id"}):
        assert parse_error(stage_source, path, **options)[1] == [
            {"item_col": "2"},
            {"item_col": "3"},
        ]


def test_times_and_names_without_header_are_not_ids_or_ratings(stage_source, write_csv):
    expected = list(zip(USER, ITEM, [1] * ROW_COUNT, TIME, strict=True))
    assert (
        stage_source(write_csv(USER, TIME, ITEM))[1]
        == stage_source(write_csv(TIME, USER, ITEM))[1]
        == expected
    )
    path = write_csv(USER, [f"Band {item}" for item in ITEM], ITEM, QUANTITY)
    assert stage_source(path, item_col=3)[1] == list(
        zip(USER, ITEM, QUANTITY, [None] * ROW_COUNT, strict=True)
    )


def test_sorted_file_is_profiled_from_random_sample(choose_roles, write_csv, caplog, monkeypatch):
    monkeypatch.setattr(profile, "FIRST_ROWS", FIRST_ROWS)
    line = np.arange(4 * FIRST_ROWS)
    path = write_csv(user_id=line // 100, item_id=line % (2 * FIRST_ROWS), product_id=line % 50)
    assert choose_roles(path)["item"] == "item_id"
    assert not caplog.text
    item = line // (2 * FIRST_ROWS)
    path = write_csv(
        user_id=line % (2 * FIRST_ROWS), item_id=item, rating=item + 3, qty=line % 3 + 1
    )
    assert choose_roles(path)["rating"] == "qty"
    path = write_csv(
        user_id=line % 997, item_id=line % 50, day=[TIME[row // FIRST_ROWS] for row in line]
    )
    assert choose_roles(path)["time"] == "day"


def test_dropped_rows_are_counted_by_column(stage_source, write_csv, caplog):
    stage_source(
        write_csv(customer=[None] * 72 + list(USER[72:]), sku=[*ITEM[10:], *["(not set)"] * 10])
    )
    assert "left out 82 rows: 72 with no customer, 10 with no sku." in caplog.text


@pytest.mark.parametrize("guest", [0, -1, "guest"])
def test_placeholder_user_is_dropped(stage_source, write_csv, caplog, guest):
    path = write_csv(
        user_id=[guest if line % 3 else user for line, user in zip(LINE, USER, strict=True)],
        item_id=ITEM,
    )
    _, rows = stage_source(path)
    assert [row[0] for row in rows] == list(USER[2::3])
    assert f"user_id is '{guest}' on 67% of the rows" in caplog.text


def test_placeholder_user_is_retained_if_option_names_column(stage_source, write_csv):
    path = write_csv(user_id=np.where(LINE % 3, 0, USER), item_id=ITEM)
    assert stage_source(path, user_col="user_id")[0].row_count == ROW_COUNT


def test_id_zero_with_normal_frequency_is_user(stage_source, write_csv):
    assert stage_source(write_csv(user_id=(USER - 1) // 4, item_id=ITEM))[0].row_count == ROW_COUNT


def test_placeholder_item_is_dropped(stage_source, write_csv):
    _, rows = stage_source(write_csv(user_id=USER, item_id=np.where(LINE % 2, ITEM, 0)))
    assert [row[1] for row in rows] == list(ITEM[::2])


@pytest.mark.parametrize("prefix", ["", "sku-"])
def test_spreadsheet_error_is_blank_id(stage_source, write_csv, caplog, prefix):
    items = [f"{prefix}{item}" if prefix else int(item) for item in ITEM[3:]]
    _, rows = stage_source(write_csv(user_id=USER, item_id=["#N/A", "#REF!", "#VALUE!", *items]))
    assert [row[1] for row in rows] == items
    assert "left out 3 rows with no item_id" in caplog.text
    assert (
        stage_source(write_csv(user_id=USER, item_id=[f"#{item}" for item in ITEM]))[0].row_count
        == ROW_COUNT
    )


@pytest.mark.parametrize("index", ["", "Unnamed: 0"])
def test_frame_index_is_never_suggested(stage_source, write_csv, index):
    path = write_csv(**{index: [0, 1, 2, 3]}, who=list("aabb"), what=list("xyxz"), stars=STARS[:4])
    _, hints = parse_error(stage_source, path)
    assert {hint["user_col"] for hint in hints} == {"who", "what"}


@pytest.mark.parametrize(
    ("index", "extra_columns"),
    [
        (LINE[:4] - 1, []),
        (LINE[:15] - 1, [SECONDS]),
        (LINE[:50], []),
        (LINE - 1, [SECONDS]),
        (LINE * 7 % 241, []),
    ],
    ids=len,
)
def test_frame_index_without_header_is_not_user(
    stage_source, choose_roles, write_csv, index, extra_columns
):
    columns = [column[: len(index)] for column in (USER, ITEM, STARS, *extra_columns)]
    path = write_csv(index, *columns)
    _, (hint, _) = parse_error(stage_source, path)
    assert hint == {"user_col": "2", "item_col": "3", "rating_col": "4"}
    assert stage_source(path, **hint)[1] == [
        (
            *row[:3],
            datetime.fromtimestamp(row[3], UTC).replace(tzinfo=None) if extra_columns else None,
        )
        for row in zip(*columns, strict=True)
    ]
    assert choose_roles(write_csv(index, *columns[1:3], SECONDS[: len(index)]))["user"] == 1


@pytest.mark.parametrize("rows", [1, ROW_COUNT])
@pytest.mark.parametrize(
    ("values", "role"), [(TIME, "time"), (EVENT_TYPE, "event")], ids=["time", "event"]
)
def test_new_column_in_later_batch_is_logged(workspace, write_csv, caplog, values, role, rows):
    path = write_csv(user_id=USER[:rows], item_id=ITEM[:rows], size="XL", extra=values[:rows])
    read_ratings(workspace, path, ReadOptions(), None, {"user": "user_id", "item": "item_id"})
    assert f"{role}_col='extra'" in caplog.text
    assert "size" not in caplog.text


def test_later_batch_reuses_first_source_columns(workspace, write_csv, caplog):
    earlier = {"user": "who", "item": "product_id"}
    path = write_csv(who=insert_blanks(LINE, 0.7), item_id=ITEM, product_id=LINE, date=TIME)
    source = read_ratings(workspace, path, ReadOptions(), None, earlier)
    assert source.stage(source.infer_id_types()).detected_format.column_names == earlier
    assert "date is not used" in caplog.text


@pytest.mark.parametrize(
    ("times", "outlier", "day"),
    [
        (TIME, datetime(2099, 3, 4, 5), "2099-03-04"),
        (TIME, datetime(1900, 1, 1), "1900-01-01"),
        (TIME, datetime(2004, 1, 1), "2004-01-01"),
        (SECONDS, 0, "1970-01-01"),
        ([f"{time:%Y%m%d}" for time in TIME], 0, "1970-01-01"),
        ([f"{time:%Y%m%d}" for time in TIME], 99991231, "9999-12-31"),
    ],
)
def test_outlying_time_error_names_row(stage_source, write_csv, times, outlier, day):
    path = write_csv(**IDS, date=[*times[:50], outlier, *times[51:]])
    problem, hints = parse_error(stage_source, path)
    assert f"row 51: the time {day}" in problem
    years = [row[3] and row[3].year for row in stage_source(path, **hints[0])[1]]
    assert years == [2024] * 50 + [None] + [2024] * (ROW_COUNT - 51)


def test_long_or_future_log_is_accepted(stage_source, write_csv):
    for first, step in ((datetime(1996, 1, 1), 40), (datetime(2150, 1, 1), 1)):
        times = [first + timedelta(days=step * row) for row in range(ROW_COUNT)]
        assert [row[3] for row in stage_source(write_csv(**IDS, date=times))[1]] == times
