"""An invalid argument raises an error that names it, in SQL, Python and the CLI."""

import json
import subprocess

import duckdb
import pandas
import pyarrow
import pytest

import cfsql
from cfsql import CfsqlError
from cfsql.client import batch
from tests.support import fetch_column, make_catalog, make_clustered_ratings

SETUP = """
    CREATE TEMP TABLE sessions AS FROM (VALUES ('s1', [1]), ('s2', [2])) AS t (user_id, among);
    CREATE TEMP TABLE item_rules AS SELECT 1 AS item_id, [2] AS among, [3] AS excluding;
"""
SQL_ERRORS = {
    "recommend_for('sessions')": "recommend_for cannot tell user_id 's1' from 's2'",
    "recommend_for('item_rules')": "recommend_for needs a column user_id",
    "recommend(1, among := '0114709')": "among takes a list",
    "recommend(1, excluding := 3)": "excluding takes a list",
    "recommend(1, excluding := (SELECT item_id FROM item_rules))": "excluding takes a list",
    "recommend(1, pinned := 3)": "pinned takes a list",
    "recommend(1, recent := 3)": "recent takes a list",
    "recommend_given(3)": "items takes a list",
    "recommend_given([3], ratings := 5)": "ratings takes a list",
    "similar_items(1, among := 2)": "among takes a list",
    "trending(excluding := 2)": "excluding takes a list",
    "recommend(1, cap_by := 'brand')": "cap_by := 'brand' is not a column of the items view. Available columns: item_id, title, genre",
    "recommend(1, 251, diversity := 0.5)": "With diversity, n must be at most 250, not 251",
    "similar_items(1, (SELECT 251), diversity := 0.5)": "With diversity, n must be at most 250",
    "reasons(1, 2, n := NULL)": "n must be 0 or more",
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("invalid") / "picks.duckdb"
    options = {"algorithm": "item-knn", "items": make_catalog(range(1, 41)), "threads": 1}
    with cfsql.train(None, make_clustered_ratings(), path=path, **options) as model:
        model.con.execute(SETUP)
        yield model


@pytest.mark.parametrize("call", SQL_ERRORS)
def test_sql_error_names_the_argument(model, call):
    with pytest.raises(duckdb.InvalidInputException) as raised:
        model.con.sql(f"FROM picks.{call}").fetchall()
    assert str(raised.value).startswith(f"Invalid Input Error: {SQL_ERRORS[call]}")


@pytest.mark.slow
def test_oldest_duckdb_raises_the_same_errors(model, old_duckdb):
    script = old_duckdb[1].with_name("print_errors.mjs")
    script.write_text("""
        import { json } from "node:stream/consumers";
        import { DuckDBInstance } from "@duckdb/node-api";
        const connection = await (await DuckDBInstance.create()).connect();
        const errors = [];
        for (const query of await json(process.stdin)) {
            errors.push(await connection.run(query).then(() => "", (error) => error.message));
        }
        console.log(JSON.stringify(errors));
    """)
    queries = [f"ATTACH '{model.path}' (READ_ONLY); {SETUP}"]
    queries += [f"FROM picks.{call}" for call in SQL_ERRORS]
    output = subprocess.check_output(["node", script], input=json.dumps(queries), text=True)
    setup_error, *errors = json.loads(output)
    assert setup_error == ""
    for error, (call, expected) in zip(errors, SQL_ERRORS.items(), strict=True):
        assert error.startswith(f"Invalid Input Error: {expected}"), call


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.recommend(1, boost={(1, 2, 3): 0}), "a pair of user and item"),
        (lambda model: model.recommend(1, among=[(1,), (2,)]), "flat list"),
        (
            lambda model: model.similar_items_for(pyarrow.table({"item_id": [1], "among": [2]})),
            "takes a list",
        ),
        (lambda model: model.recommend_for("sessions"), "user_id 's1' from 's2'"),
        (lambda model: model.recommend_for([1, 7.5, "guest"], 99), "user_id '7.5' from 'guest'"),
        (
            lambda model: model.recommend_for(pyarrow.table({"user_id": ["s1", None]})),
            "user_id 's1' from None",
        ),
        (
            lambda model: model.recommend_for(pyarrow.table({"user_id": [1], "recent": [2]})),
            "column recent of recommend_for takes a list",
        ),
        (lambda model: model.recommend(1, n=None), "whole number, not None"),
        (lambda model: model.recommend_all(n="3"), "whole number, not '3'"),
        (lambda model: model.audience(1, n=2.5), "whole number, not 2.5"),
        (lambda model: model.recommend_all(251, diversity=0.1), "at most 250 items, not 251"),
        (lambda model: model.recommend_given([1, 2], [5]), "2 items and 1 ratings"),
        (lambda model: model.recommend_given([1], ["good"]), "'good' for the item '1'"),
        (lambda model: model.recommend_given([1], 5), "ratings must be a list"),
        (lambda model: model.recommend_given([1], pinned=[2]), "pinned applies only"),
        (lambda model: model.trending(rising="no"), "rising must be True or False"),
        (lambda model: model.view("item"), "Did you mean items"),
        (lambda model: cfsql.open_model(model.path, thread=1), "Did you mean threads"),
        (lambda model: cfsql.open_model("picks", model.con, thread=1), "Did you mean threads"),
        (lambda model: cfsql.open_model("picks", model.con, threads=1), "combined with con"),
    ],
)
def test_python_error_names_the_argument_and_preserves_the_transaction(model, call, message):
    model.con.begin()
    try:
        with pytest.raises(CfsqlError, match=message):
            call(model)
        assert len(model.con.table("sessions")) == 2
    finally:
        model.con.rollback()


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("recommend 1 --boost twice.csv", 1, "boost has two values for the item '2'"),
        ("recommend s1 s2", 1, "user_id 's1' from 's2'"),
        ("similar --all -n 251 --diversity 0.5", 1, "With --diversity, a list can have at most"),
        ("recommend 1 --where year>1990 --where year<2000", 2, "was given 2 times"),
        ("predict 1 2 --user-col who", 1, "--user-col applies only to --pairs"),
    ],
)
def test_cli_error_names_the_argument(cli, model, tmp_path, command, status, message):
    (tmp_path / "twice.csv").write_text("item_id,boost\n2,0\n2,3\n")
    name, *arguments = command.split()
    assert message in cli(name, model.path, *arguments, status=status).err


def test_one_id_of_another_type_is_an_unknown_user(model):
    rows = model.recommend_for(["1", "guest", "guest"], 1).fetchall()
    assert rows == model.recommend(1, 1).fetchall() + model.recommend(None, 1).fetchall()


def test_missing_item_is_dropped_with_its_rating(model):
    expected = model.recommend_given([1, 2], [5, 1]).fetchall()
    assert expected != model.recommend_given([1, 2], [1, 5]).fetchall()
    for items in ([None, 1, 2], pandas.Series([None, 1, 2]), pyarrow.array([None, 1, 2])):
        assert model.recommend_given(items, [1, 5, 1]).fetchall() == expected


def test_cli_averages_two_ratings_of_one_basket_item(cli, model):
    output = cli("recommend", model.path, *["--given", "1=5", "--given", "1=1", "--given", "2=4"])
    item_ids = [int(line.split(",")[0]) for line in output.out.splitlines()[1:]]
    assert item_ids == fetch_column(model.recommend_given([1, 2], [3, 4]))


def test_diversity_accepts_the_limit(model):
    assert sorted(fetch_column(model.recommend(None, 250, diversity=0.5))) == list(range(1, 41))


@pytest.mark.slow
def test_diversified_lists_are_computed_in_bounded_batches(model, monkeypatch):
    users, batch_sizes, run_batch = list(range(1, 7)), [], batch._Batch._fetch_lists
    expected = model.recommend_for(users, 5, diversity=0.5).select("user_id, item_id").fetchall()

    def record_batch_size(self, requests, call):
        batch_sizes.append(len(requests))
        return run_batch(self, requests, call)

    monkeypatch.setattr(batch._Batch, "_fetch_lists", record_batch_size)
    for module in ("model", "batch"):  # a pool of 40 items has about 800 pairs
        monkeypatch.setattr(f"cfsql.client.{module}.MAX_PAIRS_PER_QUERY", 2400)
    lists = model.recommend_for(users, 5, diversity=0.5)
    assert lists.select("user_id, item_id").fetchall() == expected
    assert max(batch_sizes) == 3


def test_diversified_similar_items_are_computed_in_bounded_batches(model, monkeypatch):
    items, queried_tables, query_relation = [9, 3, 777, 12, 3, 20], [], batch.query_relation
    expected = model.similar_items_for(items, 5, diversity=0.5).fetchall()

    def record_input(rows, name, query):
        if "similar_items_for" in query:
            queried_tables.append(sorted(fetch_column(rows)))
        return query_relation(rows, name, query)

    monkeypatch.setattr(batch, "query_relation", record_input)
    monkeypatch.setattr("cfsql.client.model.MAX_PAIRS_PER_QUERY", 2400)
    assert model.similar_items_for(items, 5, diversity=0.5).fetchall() == expected
    assert sorted(map(len, queried_tables)) == [1, 3]  # the four distinct, known items


@pytest.mark.slow
def test_content_requires_discriminating_attribute(tmp_path):
    path, rows = tmp_path / "picks.duckdb", make_clustered_ratings(users=9, items=6)
    items = pyarrow.table({"item_id": range(1, 7), "genre": ["drama", "horror"] * 3})
    constant_items = items.set_column(1, "genre", [["drama"] * 6])
    with pytest.raises(CfsqlError, match="no usable attribute"):
        cfsql.train(None, rows, path=path, algorithm="content", items=constant_items)
    assert not path.exists()
    cfsql.train(None, rows, path=path, algorithm="content", items=items).close()
    with pytest.raises(CfsqlError, match="no usable attribute"):
        cfsql.update(path, rows, items=constant_items)
