"""Staging of items and users files."""

from datetime import date

import pyarrow as pa
import pytest

from cfsql.errors import CfsqlError
from cfsql.sources import ReadOptions, stage_attributes


@pytest.fixture
def workspace(shared_workspace):
    return shared_workspace


@pytest.fixture
def stage_items(workspace):
    def stage_source(source, id_type="BIGINT", **options):
        stage_attributes(workspace, source, "item", id_type, ReadOptions(**options))
        table = workspace.con.table("item_attribute_rows")
        assert table.columns[0] == "item_id"
        return table.columns[1:], table.fetchall()

    return stage_source


def test_title_is_first_and_other_columns_are_typed(stage_items, write_file):
    content = (
        "zip;Movie ID;price;Name;out;year;seen;\n01234;1;2,5;1917;31-Jan-1995;NA;01/02/2020;\n"
    )
    names, rows = stage_items(write_file(content + "98765;2;3; Up ;;2009;03/04/2020;\n"))
    assert names == ["title", "zip", "price", "out", "year", "seen"]
    assert rows == [
        (1, "1917", "01234", 2.5, date(1995, 1, 31), None, "01/02/2020"),
        (2, "Up", "98765", 3, None, 2009, "03/04/2020"),
    ]


def test_second_column_is_title_without_header(stage_items, write_file):
    path = write_file('0002844::"A" Film: Two, Too (1913)::Crime|Drama\n0004936::Bank::\n')
    assert stage_items(path, "VARCHAR", item_col=2) == (
        ["title", "column3"],
        [("0002844", '"A" Film: Two, Too (1913)', "Crime|Drama"), ("0004936", "Bank", None)],
    )


def test_duplicate_ids_get_modal_values(stage_items, write_file):
    lines = ["1,Mug,red", "1,mug?,blue", "1,Mug,", "1,,", "1,,", "1,,", "2,b,", "2,a,"]
    for order in (lines, lines[::-1]):
        _, rows = stage_items(write_file("\n".join(["sku,description,color", *order])))
        assert rows == [(1, "Mug", "blue"), (2, "a", None)]


def test_ids_of_another_type_are_dropped(stage_items, write_file, caplog):
    assert stage_items(write_file("id,name\n7.5,a\n007,b\n9.0,c\nx,d\n,e\n"))[1] == [(9, "c")]
    assert "left out 4 row" in caplog.text
    frame = pa.table({"id": [7.5, 9.0], "name": ["a", "c"]})
    assert stage_items(frame, "INTEGER")[1] == [(9, "c")]
    assert stage_items(frame, "VARCHAR")[1] == [("7.5", "a"), ("9", "c")]
    with pytest.raises(CfsqlError, match="no value of id"):
        stage_items(write_file("id,name\nx,a\n"))


def test_item_col_applies_only_if_file_has_column(stage_items, write_file):
    path = write_file("id,ref,name\n1,2,a\n")
    assert stage_items(path, item_col="ref") == (["title", "id"], [(2, "a", 1)])
    assert stage_items(path, item_col="other") == (["title", "ref"], [(1, "a", 2)])


def test_duplicate_names_and_names_with_sql_stay_distinct(stage_items, write_file):
    names, rows = stage_items(write_file('item_id,title,TITLE,"a"") --",c0\n1,a,b,c,d\n'))
    assert (names, rows) == (["title", "TITLE_2", 'a") --', "c0"], [(1, "a", "b", "c", "d")])


def test_json_lists_stay_lists(stage_items, write_file):
    path = write_file('{"asin": "B1", "title": "Up", "genres": ["a", "b"], "price": 2.5}\n')
    assert stage_items(path, "VARCHAR")[1] == [("B1", "Up", ["a", "b"], 2.5)]


def test_user_attributes_have_no_title(workspace, write_file):
    stage_attributes(workspace, write_file("1|24|M\n"), "user", "INTEGER", ReadOptions())
    assert workspace.con.table("user_attribute_rows").columns == ["user_id", "column2", "column3"]
    assert workspace.con.table("user_attribute_rows").fetchall() == [(1, 24, "M")]


def make_reviews(item_ids):
    """Return ratings to use as an items file. Each user has a phone and a town, and each item a brand."""
    pairs = [(row // 4, item) for row, item in enumerate(item_ids)]
    return {
        "user_id": [user for user, _ in pairs],
        "item_id": [item for _, item in pairs],
        "rating": [1 + row % 5 for row in range(len(pairs))],
        "title": [f"My review {row}" for row in range(len(pairs))],
        "product_name": [f"Thing {item}" for _, item in pairs],
        "brand": [f"Brand {item % 7}" for _, item in pairs],
        "words": [f"Said {row}" if row % 9 == 0 else None for row in range(len(pairs))],
        "mobile": [f"555-{user}" for user, _ in pairs],
        "town": ["York" if user % 10 else "Bath" for user, _ in pairs],
        "source": ["web"] * len(pairs),
    }


@pytest.mark.parametrize(
    ("ids", "expected_names"),
    [
        ([row % 23 for row in range(200)], ["title", "brand"]),
        ([*range(190), *range(10)], ["title", "brand"]),
        (range(200), ["title"]),
    ],
)
def test_ratings_as_items_retain_only_item_attributes(stage_items, ids, expected_names, caplog):
    names, rows = stage_items(pa.table(make_reviews(ids)))
    assert (names, rows[3][:2]) == (expected_names, (3, "Thing 3"))
    assert "kept product_name" in caplog.text
    assert "words, mobile, town, source." in caplog.text


def test_catalog_retains_owner_and_constant_columns(stage_items):
    catalog = pa.table({"item_id": [1, 2], "user_id": [7, 7], "currency": ["EUR", "EUR"]})
    assert stage_items(catalog)[0] == ["user_id", "currency"]


@pytest.mark.parametrize(
    ("header", "value", "name"),
    [("id,stock\n", "{}", "stock"), ("", "{}", "column2"), ("id,label\n", "sale", "label")],
)
def test_numeric_or_constant_second_column_is_not_title(
    stage_items, write_file, header, value, name
):
    lines = "".join(f"{item},{value.format(item * 3)}\n" for item in range(30))
    assert stage_items(write_file(header + lines))[0] == [name]
