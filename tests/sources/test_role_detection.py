"""Roles that a column's name alone would get wrong."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from cfsql.errors import CfsqlError
from cfsql.sources.columns.profile import FIRST_ROWS, ColumnProfile
from cfsql.sources.columns.role_checks import find_list_separator

ROW_COUNT = 90
GENERATOR = np.random.default_rng(0)
USERS = GENERATOR.integers(1, 15, ROW_COUNT)
ITEMS = GENERATOR.integers(100, 130, ROW_COUNT)
STARS = GENERATOR.integers(1, 6, ROW_COUNT)
DAYS = pd.date_range("2024-01-01", periods=ROW_COUNT)
NAMED_IDS = {"user": "user_id", "item": "item_id"}
IDS = {"user_id": USERS, "item_id": ITEMS}
EVENT_TYPES = GENERATOR.choice(["product_view", "add_to_cart", "order_refunded"], ROW_COUNT)
VIEW_TYPES = GENERATOR.choice(["product_view", "list_view"], ROW_COUNT)


@pytest.fixture
def workspace(shared_workspace):
    return shared_workspace


def draw_column(*values):
    return GENERATOR.choice(np.array(values, object), ROW_COUNT)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"strip": draw_column("recommended", "recommended", "recommended", None)}, {}),
        ({"origin": draw_column("recommended", "recommended", "recommended", "similar")}, {}),
        (
            {
                "page_type": draw_column("cart", "search", "wishlist"),
                "from_recommended": draw_column(0, 1),
            },
            {},
        ),
        ({"rating_code": "Quality", "rating_value": STARS}, {"rating": "rating_value"}),
        ({"score_type": "Quality"}, {}),
        ({"category": ITEMS % 7, "review_count": ITEMS * 3, "weight": ITEMS * 0.3}, {}),
        (
            {
                "age_rating": np.where(ITEMS % 2, "PG", "R"),
                "dept": np.where(ITEMS % 2, "Bags", "Sale"),
            },
            {},
        ),
        ({"last_watch_dt": DAYS, "joined_dt": DAYS[USERS]}, {"time": "last_watch_dt"}),
        ({"watch_time": DAYS}, {"time": "watch_time"}),
        ({"a": VIEW_TYPES, "b": EVENT_TYPES}, {"event": "b"}),
        ({"event_type": "track", "what": EVENT_TYPES}, {"event": "what"}),
        ({"event_type": VIEW_TYPES, "event_name": EVENT_TYPES}, {"event": "event_name"}),
    ],
    ids=lambda columns: "-".join(columns),
)
def test_values_decide_optional_roles(choose_roles, write_csv, columns, expected):
    assert choose_roles(write_csv(**IDS, **columns)) == NAMED_IDS | expected


def test_tied_event_columns_are_rejected(choose_roles, write_csv):
    with pytest.raises(CfsqlError, match="event_col='a' or event_col='b'"):
        choose_roles(write_csv(**IDS, a=EVENT_TYPES, b=EVENT_TYPES[::-1]))


def test_item_category_without_header_is_not_rating(choose_roles, write_csv):
    """Only ten items repeat, but all ten having the same category twice is no coincidence."""
    items = np.arange(ROW_COUNT) % 80 + 100
    assert choose_roles(write_csv(USERS, items, items % 40 * 1013)) == {"user": 1, "item": 2}
    assert choose_roles(write_csv(USERS, ITEMS, ITEMS % 7, STARS)) == {
        "user": 1,
        "item": 2,
        "rating": 4,
    }


def test_event_types_and_dislikes_after_first_rows_are_detected(choose_roles, write_csv):
    rows = np.arange(FIRST_ROWS + 500)
    ids = {"user_id": rows % 97, "item_id": rows % 53}
    is_late = rows >= FIRST_ROWS
    path = write_csv(**ids, a=np.where(is_late, "refund", "buy"), b=np.where(is_late, "down", "up"))
    assert choose_roles(path) == NAMED_IDS | {"rating": "b", "event": "a"}


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        (
            {
                "Duration": [f"00:{minutes:02}:30" for minutes in ITEMS - 100],
                "Title": [f"Film {item}" for item in ITEMS],
                "Device": [f"TV {star}" for star in STARS],
                "Profile Name": draw_column("Ann", "Bob"),
            },
            ["Profile Name", "Device"],
        ),
        (
            {
                "n": GENERATOR.geometric(0.03, ROW_COUNT),
                "genre_code": ITEMS % 9,
                "x": USERS + 5000,
                "item_id": ITEMS,
            },
            ["x", "n"],
        ),
    ],
)
def test_user_suggestions_are_ranked(choose_roles, write_csv, columns, expected):
    with pytest.raises(CfsqlError) as error_info:
        choose_roles(write_csv(**columns))
    assert re.findall(r"user_col='(.*?)'", str(error_info.value)) == expected


def join_baskets(separator, values):
    sizes = GENERATOR.integers(1, 5, 40)
    return [separator.join(GENERATOR.choice(values, size, replace=False)) for size in sizes]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (join_baskets(" ", [f"N{number}" for number in range(5000)]), " "),
        (join_baskets(",", [str(number) for number in range(100, 130)]), ","),
        (join_baskets("|", ["whole milk", "rye bread", "eggs", "jam", "tea"]), "|"),
        (["[1, 2]", "[3]", '[{"id": [4]}]'], "nested"),
        (join_baskets(" ", ["RED", "HEART", "MUG", "LARGE", "TIN"]), None),
        (["Matrix, The", "Up", "Fly, The", "Thing, The", "Few Good Men, A"], None),
        ([f"{store}|{product}" for store in range(5) for product in range(5)], None),
        (["999", "1,000", "1,001", "2,345"], None),
        (["[REC] 2", "[500] Days", "{3f2504e0-4f89}"], None),
        ([f"0 330 2849{digit} {digit}" for digit in range(9)], None),
    ],
)
def test_list_separator_is_detected_only_in_lists(cells, expected):
    assert find_list_separator(ColumnProfile(0, examples=dict.fromkeys(cells, 1))) == expected


@pytest.mark.parametrize(
    "item_ids",
    [
        [f"{10 + n}|{300 + n}|{n % 12}|{n % 7}" for n in range(40)],
        [f"{10 + n % 3};{20 + n};{50 + n};{10 + n % 4};{11 + n}" for n in range(40)],
        [f"{10 + n % 9}|{20 + n % 9}|{30 + n % 9}|{40 + n % 9}" for n in range(40)],
    ],
    ids=["different widths", "different cardinalities", "recurring cells"],
)
def test_composite_ids_are_accepted_if_an_option_names_the_column(
    choose_roles, write_file, item_ids
):
    rows = (f'{index % 7},"{item_id}"\n' for index, item_id in enumerate(item_ids))
    path = write_file("user_id,item_id\n" + "".join(rows))
    with pytest.raises(CfsqlError, match=r"holds lists(?s:.*)each cell is one id.*item_col"):
        choose_roles(path)
    assert choose_roles(path, item_col="item_id")["item"] == "item_id"


def test_fixed_length_lists_are_rejected_despite_option(choose_roles, write_csv):
    baskets = ["|".join(f"A{100 + (7 * n + 3 * k) % 41}" for k in range(5)) for n in range(40)]
    with pytest.raises(CfsqlError, match=r"holds lists(?s:.*)FROM \.\.\.$"):
        choose_roles(write_csv(user_id=range(40), item_id=baskets), item_col="item_id")


def test_lists_are_reported_despite_option(choose_roles, write_csv, write_file):
    baskets = join_baskets(" ", [f"N{number}" for number in range(50)])
    with pytest.raises(CfsqlError, match=r"column 2 holds lists(?s:.*)string_split\(#2, ' '\)"):
        choose_roles(write_csv(range(40), baskets), user_col=1, item_col=2)
    order = {"customer_id": 1, "shop": "York", "line_items": [{"sku": "a"}, {"sku": "b"}]}
    with pytest.raises(CfsqlError, match="line_items holds lists"):
        choose_roles(write_file(f"{json.dumps(order)}\n" * 2, "orders.jsonl"))


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("['a', 'b']", ["a", "b"]),
        ("{1,2}", ["1", "2"]),
        ('[{"KEY": 1}, {"KEY": 2}]', ["1", "2"]),
        ('{"KEY": 1}', ["1"]),
    ],
)
def test_suggested_query_extracts_the_ids(workspace, choose_roles, write_csv, cell, expected):
    path = write_csv(user_id=[1], product=[cell])
    with pytest.raises(CfsqlError) as error_info:
        choose_roles(path)
    query = re.search("SELECT .*", str(error_info.value))[0].replace("...", f"'{path}'")
    assert [row[-1] for row in workspace.con.sql(query).fetchall()] == expected


def test_numeric_partition_key_is_not_rating_candidate(stage_source, write_file, tmp_path):
    write_file("user,item\n1,2\n", "logs/year=2024/batch=3/part.csv")
    assert stage_source(tmp_path / "logs")[1] == [(1, 2, 1, None)]
