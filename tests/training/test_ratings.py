"""How training and updates resolve repeats, returns, ids and weights."""

import logging
from datetime import datetime

import duckdb
import pytest

import cfsql
from cfsql import CfsqlError
from tests.support import fetch_column

pytestmark = pytest.mark.slow


@pytest.fixture
def con():
    with duckdb.connect() as con:
        yield con


def select_rows(values, columns="user_id, item_id, rating"):
    return f"FROM (VALUES {values}) AS input_rows ({columns})"


def train_popular(con, source, **options):
    return cfsql.train(con, source, "picks", algorithm="popular", shortlist=0, **options)


def fetch_ratings(model, columns="user_id, item_id, rating"):
    return model.view("ratings").select(columns).order("ALL").fetchall()


TIMED_COLUMNS = "user_id, item_id, rating, timestamp"
ORDER_COLUMNS = "user_id, item_id, quantity"


def test_latest_rating_wins_and_repeats_are_logged(con, caplog):
    caplog.set_level(logging.INFO)
    model = train_popular(
        con,
        select_rows(
            "('u','a',5,DATE '2024-01-02'), ('u','a',1,DATE '2024-01-01'), ('v','a',4,NULL)",
            TIMED_COLUMNS,
        ),
    )
    assert fetch_ratings(model, "*") == [
        ("u", "a", 5, 2, datetime(2024, 1, 1), datetime(2024, 1, 2)),
        ("v", "a", 4, 1, None, None),
    ]
    assert "repeats merged: 1" in caplog.text


def test_last_row_wins_without_timestamps(con):
    assert fetch_ratings(
        train_popular(con, select_rows("('u','a',5), ('u','a',1), ('u','a',3)"))
    ) == [("u", "a", 3)]


def test_quantities_are_summed_and_a_full_return_is_dropped(con):
    lines = "('u','a',2), ('u','a',-2), ('u','b',0.5), ('v','b',3), ('v','b',4), ('v','b',-1), ('w','c',-1)"
    model = train_popular(con, select_rows(lines, ORDER_COLUMNS))
    assert fetch_ratings(model, "user_id, item_id, rating, events") == [
        ("u", "b", 0.5, 1),
        ("v", "b", 6, 2),
    ]
    assert fetch_column(model.recommend("new")) == ["b"]


def test_rows_without_values_count_as_implicit_events(con):
    model = train_popular(con, select_rows("('u','a'), ('u','a'), ('v','a')", "user_id, item_id"))
    assert (model.info()["feedback"], fetch_ratings(model)) == (
        "implicit",
        [("u", "a", 2), ("v", "a", 1)],
    )


def test_source_that_nets_to_zero_raises(con):
    with pytest.raises(CfsqlError, match="No ratings are left"):
        train_popular(con, select_rows("('u','a',2), ('u','a',-2)", ORDER_COLUMNS))


def test_half_life_decays_popularity_and_requires_timestamps(con):
    lines = "(1,'old',5,DATE '2024-01-01'), (2,'old',5,DATE '2024-01-01'), (3,'new',5,DATE '2024-01-21')"
    model = train_popular(con, select_rows(lines, TIMED_COLUMNS), half_life=10)
    assert [(row[1], row[3]) for row in model.recommend(9).fetchall()] == [("new", 1), ("old", 0.5)]
    with pytest.raises(CfsqlError, match="needs timestamps"):
        train_popular(con, select_rows("(1,'a',5)"), half_life=10)


def test_baseline_prediction_is_a_damped_mean(con):
    model = train_popular(con, select_rows("('u','a',5), ('v','a',5), ('u','b',2)"))
    bias_a, bias_b = 2 / 7, -2 / 6
    assert model.predict("new", "a") == pytest.approx(4 + bias_a)
    assert model.predict("u", "new") == pytest.approx(4 + (1 - bias_a - 2 - bias_b) / 7)


# Algorithms see only indexes, so one type is enough for the default algorithm.
@pytest.mark.parametrize(
    ("id_type", "algorithm"),
    [
        ("HUGEINT", "auto"),
        *(
            (id_type, "popular")
            for id_type in ("TINYINT", "UBIGINT", "DOUBLE", "DECIMAL(10,0)", "VARCHAR")
        ),
    ],
)
def test_lists_preserve_the_id_type(con, id_type, algorithm, tmp_path):
    model = cfsql.train(
        con,
        select_rows(
            f"(7::{id_type}, 1::{id_type}, 5), (8::{id_type}, 2::{id_type}, 4), (8::{id_type}, 1::{id_type}, 4)"
        ),
        "picks",
        algorithm=algorithm,
    )
    model.save(tmp_path / "saved.duckdb")
    for each in (model, cfsql.attach(con, tmp_path / "saved.duckdb")):
        for lists in (
            each.recommend(7),
            each.recommend("7"),
            each.recommend(7.0),
            each.recommend_all(1),
        ):
            assert [str(dtype) for dtype in lists.types[:2]] == [id_type, id_type]
            assert [(int(row[0]), int(row[1])) for row in lists.fetchall()] == [(7, 2)]


def test_unmatched_exclude_item_logs_a_warning(con, caplog):
    train_popular(con, select_rows("('u','POST',5), ('u','b',4)"), exclude_item=["post", "b"])
    assert "'post' matches no item" in caplog.text and "'b'" not in caplog.text


def test_update_stores_the_same_ratings_as_retraining(con):
    first, second = (
        "('u','a',2), ('u','b',-3), ('v','a',1), ('v','POST',1)",
        "('u','a',-2), ('u','b',4), ('w','c',1), ('w','POST',1)",
    )
    model = train_popular(con, select_rows(first, ORDER_COLUMNS), exclude_item="POST")
    cfsql.update(model, select_rows(second, ORDER_COLUMNS))
    updated = fetch_ratings(model, "*")
    assert [row[:3] for row in updated] == [("u", "b", 1), ("v", "a", 1), ("w", "c", 1)]
    assert updated == fetch_ratings(
        train_popular(con, select_rows(f"{first}, {second}", ORDER_COLUMNS), exclude_item="POST"),
        "*",
    )


def test_update_replaces_a_rating_unless_it_is_older(con):
    model = train_popular(
        con,
        select_rows("('u','a',5,DATE '2024-02-01'), ('u','b',5,DATE '2024-02-01')", TIMED_COLUMNS),
    )
    cfsql.update(
        model, select_rows("('u','a',1,DATE '2024-01-01'), ('u','b',2,NULL)", TIMED_COLUMNS)
    )
    assert fetch_ratings(model) == [("u", "a", 5), ("u", "b", 2)]


def test_update_counts_a_repeated_batch_once(con, caplog):
    first, second = (
        select_rows("('u','a',2)", ORDER_COLUMNS),
        select_rows("('u','a',3)", ORDER_COLUMNS),
    )
    model = train_popular(con, first)
    assert [cfsql.update(model, batch) for batch in (first, second, second)] == [0, 1, 0]
    assert fetch_ratings(model) == [("u", "a", 5)]
    assert caplog.text.count("already") == 2


def test_update_rejects_a_batch_without_ratings_for_an_explicit_model(con):
    model = train_popular(con, select_rows("('u','a',5)"))
    with pytest.raises(CfsqlError, match="rating"):
        cfsql.update(model, select_rows("('v','a')", "user_id, item_id"))


@pytest.mark.parametrize(
    ("new_id", "id_type", "expected_ids", "algorithm"),
    [
        ("'8'", "INTEGER", [7, 8], "popular"),
        ("4294967303", "BIGINT", [7, 4294967303], "popular"),
        ("'007'", "VARCHAR", ["007", "7"], "auto"),
    ],
)
def test_update_widens_the_id_type_only_for_an_id_that_does_not_fit(
    con, new_id, id_type, expected_ids, algorithm
):
    model = cfsql.train(
        con,
        select_rows("(7, 1, 5)"),
        "picks",
        users="SELECT 7 AS user_id, 'x' AS segment",
        algorithm=algorithm,
    )
    cfsql.update(model, select_rows(f"({new_id}, 1, 4)"))
    users = model.view("users").order("user_id")
    assert (str(users.types[0]), fetch_column(users, "user_id")) == (id_type, expected_ids)
    assert [str(row[0]) for row in users.filter("segment = 'x'").fetchall()] == ["7"]


def test_update_replaces_and_adds_item_attributes(con):
    model = train_popular(
        con, select_rows("('u','a',5)"), items="SELECT 'a' AS item_id, 'Old' AS title"
    )
    cfsql.update(
        model,
        select_rows("('v','a',4)"),
        items="FROM (VALUES ('a', 'New'), ('b', 'Unrated')) AS t (item_id, title)",
    )
    assert fetch_column(model.view("items").order("item_id"), "title") == ["New", "Unrated"]


def test_float_formatted_id_stays_one_user_when_ids_become_text(con, tmp_path):
    for number, lines in enumerate(
        ["17850.0,a,1", "17850.0,a,2\nGUEST,a,1", "17850.0,a,4\nOTHER,a,1"]
    ):
        (tmp_path / f"{number}.csv").write_text(f"user_id,item_id,quantity\n{lines}\n")
    model = train_popular(con, tmp_path / "0.csv")
    cfsql.update(model, tmp_path / "1.csv")
    cfsql.update(model, tmp_path / "2.csv")
    assert fetch_ratings(model) == [("17850", "a", 7), ("GUEST", "a", 1), ("OTHER", "a", 1)]


def test_update_preserves_attribute_columns_that_its_catalog_omits(con):
    catalog = select_rows(
        "('a', 'Mug', 1999, 5), ('b', 'Pot', 2001, 6)", "item_id, title, year, stock"
    )
    model = train_popular(con, select_rows("('u','a',5)"), items=catalog)
    cfsql.update(
        model,
        select_rows("('u','a',5)"),
        items=select_rows("('a', NULL), ('c', 2)", "item_id, Stock"),
    )
    assert model.view("items").select("#1, #2, #3, #4").order("1").fetchall() == [
        ("a", "Mug", 1999, None),
        ("b", "Pot", 2001, 6),
        ("c", None, None, 2),
    ]


def test_update_appends_to_the_indexes_and_ties_break_by_id(con):
    model = train_popular(con, select_rows("('u','m',5), ('u','z',5)"))
    cfsql.update(model, select_rows("('a','b',5)"))
    indexes = con.sql(
        f"SELECT item_id, item_idx FROM {model.manifest.object_names.get_internal_name('items')}"
    )
    assert dict(indexes.fetchall()) == {"m": 0, "z": 1, "b": 2}
    assert (
        fetch_column(model.recommend("new", 1))
        == fetch_column(model.recommend_for(["new"], 1))
        == ["b"]
    )
