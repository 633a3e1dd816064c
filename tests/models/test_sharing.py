"""One Model in several threads, and several Models of one file."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest

import cfsql
from cfsql import CfsqlError
from tests.support import fetch_column, make_clustered_ratings, parse_ratings, posix_only

USERS = list(range(1, 9))


@pytest.fixture(scope="module")
def schema_model():
    """A model outside the default database, in which a new cursor starts."""
    with duckdb.connect() as con:
        con.execute("ATTACH ':memory:' AS shop; USE shop")
        yield cfsql.train(con, make_clustered_ratings(), "picks", algorithm="popular")


@pytest.fixture(scope="module")
def saved_path(schema_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("sharing") / "picks.duckdb"
    schema_model.save(path)
    return path


def map_in_threads(function, arguments):
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(function, arguments))


def list_databases(con):
    return set(fetch_column(con.sql("SHOW DATABASES"), "database_name")) - {"memory"}


@pytest.mark.parametrize("storage", ["schema", "file", "attached"])
def test_concurrent_threads_get_correct_lists(schema_model, saved_path, storage):
    expected = [schema_model.recommend(user).fetchall() for user in USERS]
    open_model = {
        "schema": lambda: cfsql.open_model("picks", schema_model.con),
        "file": lambda: cfsql.open_model(saved_path),
        "attached": lambda: cfsql.attach(duckdb.connect(), saved_path),
    }[storage]
    with open_model() as model, ThreadPoolExecutor(8) as pool:
        lists = pool.map(lambda user: model.recommend(user).fetchall(), USERS * 3)
        assert [model.recommend(user).fetchall() for user in USERS] == expected
        assert list(lists) == expected * 3


@pytest.mark.slow
def test_threads_read_temporary_tables_and_relations_of_the_callers_connection(schema_model):
    con = schema_model.con
    con.execute("""
        CREATE TEMP TABLE visitors AS SELECT 3 AS user_id;
        CREATE TEMP TABLE boosts AS SELECT range AS item_id, range AS boost FROM range(1, 41);
    """)
    among = con.sql("SELECT item_id FROM boosts WHERE item_id % 2 = 0")

    def fetch_list(n):
        return schema_model.recommend_for("visitors", n, among=among, boost="boosts").fetchall()

    expected = fetch_list(4)
    assert map_in_threads(fetch_list, range(1, 5)) == [expected[:n] for n in range(1, 5)]


@pytest.mark.slow
def test_uncommitted_model_is_rejected_in_other_threads():
    with duckdb.connect() as con:
        for item in ("first", "second"):  # a cursor would see no model, and then an old one
            con.begin()
            model = cfsql.train(con, parse_ratings(f"u: {item}=5"), "picks", algorithm="popular")
            with pytest.raises(CfsqlError, match=r"commit\(\)"):
                map_in_threads(model.recommend, ["v"])
            con.commit()
            assert [fetch_column(rows) for rows in map_in_threads(model.recommend, ["v"])] == [
                [item]
            ]


@pytest.mark.parametrize("use_cursor", [False, True])
def test_file_stays_attached_until_its_last_model_closes(saved_path, use_cursor):
    with duckdb.connect() as con, duckdb.connect() as unrelated_con:
        unrelated = cfsql.attach(unrelated_con, saved_path)
        first = cfsql.attach(con, saved_path)
        second = cfsql.attach(con.cursor() if use_cursor else con, saved_path)
        first.close()
        first.close()
        assert second.recommend(1).fetchall() == unrelated.recommend(1).fetchall()
        second.close()
        assert list_databases(con) == set()
        assert list_databases(unrelated_con) == {"picks"}


@posix_only
@pytest.mark.slow
def test_reload_follows_a_new_name(saved_path, tmp_path):
    path, con = shutil.copy(saved_path, tmp_path), duckdb.connect()
    private, first, second = (
        cfsql.open_model(path),
        cfsql.attach(con, path),
        cfsql.attach(con, path),
    )
    old_list = private.recommend(None).fetchall()
    cfsql.train(None, parse_ratings("u: new=5"), "renamed", path=path, algorithm="popular").close()
    for model in (private, first):
        model.reload()
        assert (model.name, fetch_column(model.recommend(None))) == ("renamed", ["new"])
    assert second.recommend(None).fetchall() == old_list
    second.reload()
    assert list_databases(con) == list_databases(private.con) == {"renamed"}
