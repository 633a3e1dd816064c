"""The id, the title and the types of an items or users file follow from its values."""

from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import cfsql
from cfsql.db.templates import format_literal
from cfsql.errors import CfsqlError
from cfsql.sources import ReadOptions, stage_attributes
from tests.support import parse_ratings

NUMBERS = list(range(1, 31))
SLUGS = [f"lamp-{number}" for number in NUMBERS]
SKUS = [f"LM{number}" for number in NUMBERS]
SPARSE_IDS = [7000 + 13 * number for number in NUMBERS]
NAMES = [f"Lamp {number}" for number in NUMBERS]
DESCRIPTIONS = [f"{name} has a long description. " * 5 for name in NAMES]


@pytest.fixture
def workspace(shared_workspace):
    return shared_workspace


@pytest.fixture
def stage_catalog(workspace):
    """Stage attributes for the events' `event_ids`. With `stored`, a query, it is an update."""

    def stage_source(source, event_ids, stored=None, entity_type="item", **options):
        id_type = "VARCHAR" if isinstance(event_ids[0], str) else "BIGINT"
        events = (
            f"(SELECT CAST(unnest({format_literal(event_ids)}) AS {id_type}) AS {entity_type}_id)"
        )
        context = {"event_tables": [events], "stored_rows": stored, "is_update": bool(stored)}
        stage_attributes(workspace, source, entity_type, id_type, ReadOptions(**options), **context)
        return workspace.con.table(f"{entity_type}_attribute_rows").to_arrow_table()

    return stage_source


@pytest.mark.parametrize(
    ("columns", "event_ids", "id_name"),
    [
        ({"Handle": SLUGS, "Variant SKU": SKUS}, SLUGS, "Handle"),
        ({"id": NUMBERS, "ref": SPARSE_IDS}, SPARSE_IDS, "ref"),
        ({"book_id": SPARSE_IDS, "id": NUMBERS}, NUMBERS, "id"),
        ({"color": ["red"] * 30, "ref": SKUS}, [*SKUS[:20], *SLUGS], "ref"),
        # Small integers equal dense ids by coincidence.
        ({"product_id": [1, *SPARSE_IDS[1:]], "stock": NUMBERS}, NUMBERS, "product_id"),
        ({"item_id": SPARSE_IDS, "id": NUMBERS}, NUMBERS, "item_id"),
    ],
)
def test_id_column_matches_event_ids(stage_catalog, write_csv, columns, event_ids, id_name):
    ids = stage_catalog(write_csv(**columns), event_ids)["item_id"].to_pylist()
    assert ids == sorted(columns[id_name])


def test_user_id_column_matches_event_ids(stage_catalog, write_csv):
    table = stage_catalog(write_csv(customer_id=NUMBERS, login=SLUGS), SLUGS, entity_type="user")
    assert table.column_names == ["user_id", "customer_id"]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"sku": SKUS, "title": NAMES}, "no value of sku is .*\nRename"),
        ({"sku": SKUS[:3], "replaces": SLUGS[:3]}, "30 known item ids, replaces has 3 and sku"),
    ],
)
def test_unmatched_or_ambiguous_id_column_is_rejected(stage_catalog, write_csv, columns, message):
    with pytest.raises(CfsqlError, match=message):
        stage_catalog(write_csv(**columns), SLUGS)


def test_update_with_only_new_ids_uses_non_attribute_column(stage_catalog, write_csv):
    stored = "SELECT 'lamp-1' AS item_id, 'Lamp' AS title, 'LM1' AS sku, 'lamp-0' AS replaces"
    source = write_csv(Name=["New"], sku=["LM99"], replaces=["lamp-1"], Handle=["lamp-99"])
    assert stage_catalog(source, SLUGS[:1], stored).to_pylist() == [
        {"item_id": "lamp-99", "title": "New", "sku": "LM99", "replaces": "lamp-1"}
    ]


@pytest.mark.parametrize(
    "columns",
    [
        {"Place_Id": NUMBERS, "Description": DESCRIPTIONS, "Place_Name": NAMES},
        {"id": NUMBERS, "description": DESCRIPTIONS, "author_name": SLUGS, "Display Name": NAMES},
        {"id": NUMBERS, "artist_name": ["A", "B", "C"] * 10, "track_name": NAMES},
        {"id": NUMBERS, "city_name": ["A", "B", "C"] * 10, "description": NAMES},
    ],
    ids=lambda columns: list(columns)[-1],
)
def test_title_is_short_and_distinct(stage_catalog, write_csv, columns):
    assert stage_catalog(write_csv(**columns), NUMBERS)["title"].to_pylist() == NAMES


PARSED_COLUMNS = {
    "grouped": (["4.50", "1,249.99", "#DIV/0!"], [4.5, 1249.99, None]),
    "whole": (["950", "1,249", "12,34,567"], [950, 1249, 1234567]),
    "european": (["4,50 €", "1.249,99 €", "1 249 €"], [4.5, 1249.99, 1249]),
    "dirhams": (["160.00 AED", "AED 8", "N/A"], [160, 8, None]),
    "sign": (["$5", "-$1,249", "$0.99"], [5, -1249, 0.99]),
    "ledger": (["3.50-", "(2.00)", ".99"], [-3.5, -2, 0.99]),
    "rupees": (["Rs. 1,249", "Rs. 49", "call us"], [1249, 49, None]),
}
TEXT_COLUMNS = {
    "currencies": ["5 USD", "5 EUR", "6 EUR"],
    "units": ["300 GSM", "250 GSM", "90 GSM"],
    "category_ids": ["101,102", "101", "103,104,105"],
    "years": ["2019-", "2020", "2021"],
    "zip": ["01234", "12345", "23456"],
    "version": ["1.2.3", "1.2", "2.0"],
    "ambiguous": ["1,250", "2,125", "3"],
}


@pytest.mark.slow
def test_prices_become_numbers_and_other_digits_stay_text(stage_catalog, write_csv, caplog):
    texts = {name: cells for name, (cells, _) in PARSED_COLUMNS.items()}
    source = write_csv(item_id=[1, 2, 3], **texts, **TEXT_COLUMNS)
    numbers = {name: values for name, (_, values) in PARSED_COLUMNS.items()}
    table = stage_catalog(source, NUMBERS, missing="call us")
    assert table.to_pydict() == {"item_id": [1, 2, 3], **numbers, **TEXT_COLUMNS}
    assert "in EUR and USD" in caplog.text
    assert "'1,250' may be a fraction or thousands" in caplog.text


def test_row_without_an_id_does_not_decide_types(stage_catalog, write_csv):
    table = stage_catalog(write_csv(item_id=[None, "1"], price=["per kg", "4"]), NUMBERS)
    assert table.to_pylist() == [{"item_id": 1, "price": 4}]


STORED_COLUMNS = {
    "blank": ("DOUBLE", None, None),
    "marked": ("DOUBLE", "N/A", None),
    "whole": ("DOUBLE", "12", 12.0),
    "priced": ("DECIMAL(9, 2)", "$1,249.50", Decimal("1249.50")),
    "widened": ("BIGINT", "12.5", 12.5),
    "code": ("VARCHAR", "1.50", "1.50"),
    "day": ("DATE", "31/01/2024", date(2024, 1, 31)),
    "moment": ("DATE", "2024-01-31 09:00", datetime(2024, 1, 31, 9)),
    "flag": ("BOOLEAN", "true", True),
    "tags": ("VARCHAR[]", None, None),
}


@pytest.mark.slow
def test_update_parses_columns_as_their_stored_types(workspace, stage_catalog, write_csv):
    casts = (f"NULL::{dtype} AS {name}" for name, (dtype, _, _) in STORED_COLUMNS.items())
    stored = f"SELECT 1::BIGINT AS item_id, {', '.join(casts)}"
    source = write_csv(
        item_id=[2], **{name: [text] for name, (_, text, _) in STORED_COLUMNS.items()}
    )
    (row,) = stage_catalog(source, NUMBERS, stored).to_pylist()
    assert row == {"item_id": 2} | {name: value for name, (*_, value) in STORED_COLUMNS.items()}
    expected_types = dict(zip(row, workspace.con.sql(stored).types, strict=True))
    expected_types |= {"widened": "DOUBLE", "moment": "TIMESTAMP"}
    assert workspace.con.table("item_attribute_rows").types == list(expected_types.values())
    frame = pd.DataFrame({"item_id": [2], "blank": [None], "marked": ["N/A"], "tags": [np.nan]})
    assert stage_catalog(frame, NUMBERS, stored).schema.types[1:3] == [pa.float64()] * 2


@pytest.mark.parametrize(
    ("dtype", "text", "message"),
    [
        ("DOUBLE", "call us", "the x 'call us' is not a number"),
        ("DATE", "01/02/2024", "date_format="),
        ("BOOLEAN", "maybe", "the x 'maybe' is not a BOOLEAN"),
    ],
)
def test_update_rejects_value_of_another_type(stage_catalog, write_csv, dtype, text, message):
    with pytest.raises(CfsqlError, match=message):
        stage_catalog(
            write_csv(item_id=[2], x=[text]), NUMBERS, f"SELECT 1 AS item_id, NULL::{dtype} AS x"
        )


def test_rounded_floating_point_id_is_rejected(stage_catalog):
    with pytest.raises(CfsqlError, match="floating-point id"):
        stage_catalog(pa.table({"item_id": [2.0**53], "title": ["a"]}), NUMBERS)


@pytest.mark.slow
def test_update_reads_each_attribute_with_its_earlier_decimal_mark(tmp_path):
    def write_catalog(*rows):
        path = tmp_path / "items.tsv"
        path.write_text("\n".join(["item_id\tprice\tweight\tvolume", *rows]))
        return path

    options = {"path": tmp_path / "m.duckdb", "algorithm": "popular", "shortlist": 0}
    items = write_catalog("a\t1.249,50\t2.5\t", "b\t19,90\t0.75\t3")
    with cfsql.train(None, parse_ratings("u: a=5 b=1"), items=items, **options) as model:
        cfsql.update(model, parse_ratings("u: c=4"), items=write_catalog("c\t1.249\t1,249\t0,5"))
        cfsql.update(model, parse_ratings("u: d=4"), items=write_catalog("d\t1,249\t1.249\t1.249"))
        rows = model.view("items").order("item_id").select("price, weight, volume").fetchall()

    assert rows[2:] == [(1249, 1249, 0.5), (1.249, 1.249, 1249)]
