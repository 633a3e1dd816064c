import duckdb
import numpy as np
import pandas
import pyarrow
import pytest

import cfsql
from cfsql import CfsqlError
from cfsql.client.ids import list_id_texts
from tests.support import fetch_column, make_clustered_ratings


@pytest.fixture(scope="module")
def model():
    return cfsql.train(duckdb.connect(), make_clustered_ratings(), "picks", algorithm="popular")


@pytest.mark.parametrize(
    "make_container",
    [
        set,
        np.array,
        pandas.Series,
        pyarrow.array,
        lambda ids: pandas.DataFrame({"user_id": ids}),
        lambda ids: pyarrow.table({"user_id": ids}),
        lambda ids: duckdb.connect().sql(f"SELECT unnest({ids}) AS user_id"),
    ],
)
def test_ids_may_come_in_any_container(model, make_container):
    assert sorted(list_id_texts(make_container([3, 4]), "item")) == ["3", "4"]
    assert fetch_column(model.recommend_for(make_container([3, 4]), 1), "user_id") == [3, 4]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.recommend([1, 2]), "one id"),
        (lambda model: model.recommend_given({1: 1.0}), "not as a dict"),
        (lambda model: model.recommend_all(exclude=[1]), "Did you mean excluding"),
        (lambda model: model.recommend_for(pyarrow.table({"id": [1]})), "needs a column user_id"),
    ],
)
def test_invalid_argument_is_a_clear_error(model, call, message):
    with pytest.raises(CfsqlError, match=message):
        call(model)


def test_a_file_is_not_attached_beside_a_schema_of_its_name(model, tmp_path):
    model.save(tmp_path / "picks.duckdb")
    with pytest.raises(CfsqlError, match="a schema of that name"):
        cfsql.attach(model.con, tmp_path / "picks.duckdb")
    assert len(model.recommend(1)) == 10


@pytest.mark.slow
def test_recommend_all_preserves_the_largest_ids():
    top = 2**128 - 1
    rows = f"SELECT '{top}'::UHUGEINT - u::UHUGEINT AS user_id, user_id AS item_id FROM range(2) AS t (u)"
    lists = cfsql.train(duckdb.connect(), rows, algorithm="popular").recommend_all()
    assert [row[:2] for row in lists.fetchall()] == [(top - 1, top), (top, top - 1)]


FRAME = pandas.DataFrame({"orders": [7, 8], "ids": [3, 4]})


def make_frame(name):
    return FRAME.rename(columns={"ids": name})


@pytest.mark.parametrize(
    "make_container",
    [
        make_frame,
        lambda name: make_frame(name.upper()).set_index(name.upper()),
        lambda name: make_frame(name).set_index(name, drop=False),
        lambda name: make_frame(name).set_index(["orders", name]),
        lambda name: make_frame(name).set_index(name)["orders"],
        lambda name: make_frame(name).set_index("orders")[name],
        lambda name: make_frame(name).set_index(name).index,
        lambda name: make_frame(name)[name].value_counts(),
        lambda name: make_frame(name).set_axis([10, 20])[name],
        lambda name: pandas.Series([3, None, 4], dtype="Int64"),
        lambda name: pyarrow.table(make_frame(name)),
        lambda name: duckdb.connect().from_df(make_frame(name)),
    ],
)
def test_ids_are_located_by_name_in_any_column_or_the_index(model, make_container):
    assert list_id_texts(make_container("user_id")) == ["3", "4"]
    assert list_id_texts(make_container("item_id"), "item") == ["3", "4"]
    assert fetch_column(model.recommend_for(make_container("user_id"), 1), "user_id") == [3, 4]


def test_rules_read_the_item_column_of_a_frame(model):
    assert sorted(fetch_column(model.recommend(999, among=make_frame("item_id")))) == [3, 4]
    assert fetch_column(model.recommend(999, 2, pinned=make_frame("item_id"))) == [3, 4]


def test_range_index_in_arrow_metadata_is_read():
    assert list_id_texts(pyarrow.table(make_frame("user_id").set_index("user_id"))) == ["3", "4"]


def test_conventional_name_or_for_items_the_first_column_is_used():
    assert list_id_texts(make_frame("CustomerID").set_index("CustomerID")) == ["3", "4"]
    assert list_id_texts(make_frame("customer")[["customer", "orders"]]) == ["3", "4"]
    assert list_id_texts(FRAME[["ids", "orders"]], "item") == ["3", "4"]


@pytest.mark.parametrize(
    ("table", "entity_type"),
    [
        (FRAME, "user"),
        (FRAME.set_index("ids"), "user"),
        (FRAME.set_index("ids"), "item"),
        (pandas.Series({3: 7, 4: 8}), "user"),
        (pandas.DataFrame({"orders": [7, 8]}, index=[3, 4]), "item"),
        (make_frame("user_id").groupby("user_id")["user_id"].count(), "user"),
        (make_frame("user_id")[["user_id", "orders"]], "item"),
        (make_frame("sku"), "item"),
    ],
)
def test_ambiguous_id_column_is_rejected(table, entity_type):
    with pytest.raises(CfsqlError, match=f"Cannot infer the {entity_type} ID column"):
        list_id_texts(table, entity_type)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.recommend_for("customers"), "AS user_id"),
        (lambda model: model.recommend_for("nobody"), "no table nobody"),
        (lambda model: model.predict_for("picks.users"), "needs a column item_id"),
    ],
)
def test_invalid_table_leaves_the_transaction_open(model, call, message):
    model.con.execute("BEGIN; CREATE TABLE customers AS SELECT 1 AS customer")
    with pytest.raises(CfsqlError, match=message):
        call(model)
    assert model.con.sql("FROM customers").fetchall() == [(1,)]
    model.con.rollback()
