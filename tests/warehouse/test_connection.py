"""cfsql preserves the state of the caller's connection, and publishes in one transaction."""

import subprocess
import sys

import duckdb
import pandas
import pytest

import cfsql
from cfsql.cli.app import run
from cfsql.db.connection import RuntimeOptions
from cfsql.db.workspace import open_workspace
from cfsql.sources import ReadOptions, stage_ratings
from tests.warehouse.trained_shop import connect_trained_shop

INSERT_NEW_USER = "INSERT INTO reviews VALUES (99, 1, 5)"


@pytest.fixture
def trained_con(shop, tmp_path_factory):
    with connect_trained_shop(shop, tmp_path_factory) as con:
        yield con


def train_model(con, source="reviews", **options):
    return cfsql.train(con, source, "picks", **{"algorithm": "popular"} | options)


def has_user(con, user):
    return bool(len(con.sql(f"FROM picks.users WHERE user_id = {user}")))


@pytest.mark.slow
@pytest.mark.parametrize("path", [None, "picks.duckdb"])
def test_training_preserves_settings_functions_tables_and_uncommitted_rows(
    con, read_connection_state, tmp_path, path
):
    con.execute("SET threads = 1; SET default_order = 'DESC'; CREATE TEMP TABLE items AS SELECT 1")
    con.execute(f"BEGIN; {INSERT_NEW_USER}")
    before = read_connection_state(con)
    options = {
        "algorithm": "als",
        "factors": 2,
        "regularization": 1,
        "threads": 2,
        "memory_limit": "1GB",
        "items": "products",
    }
    with train_model(con, path=path and tmp_path / path, **options) as model:
        assert has_user(model.con, 99)
    assert read_connection_state(con) == before
    con.commit()
    assert len(con.sql("FROM reviews WHERE user_id = 99")) == 1


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("reviewz", {}),
        ("SELECT nonsense FROM reviews", {}),
        ("SELECT FROM FROM", {}),
        ("FROM reviews WHERE false", {}),
        ("SELECT user_id, item_id, 'five' AS rating FROM reviews", {}),
        ("reviews", {"items": "productz"}),
        ("reviews", {"half_life": 30}),
        ("reviews", {"algorithm": "content"}),
    ],
)
def test_failed_training_preserves_connection_state_and_previous_model(
    trained_con, read_connection_state, source, options
):
    con = trained_con
    old_info = cfsql.open_model("picks", con).info()
    con.execute(f"BEGIN; {INSERT_NEW_USER}")
    before = read_connection_state(con)
    with pytest.raises(cfsql.CfsqlError):
        train_model(con, source, **options)
    con.commit()
    assert read_connection_state(con) == before
    assert cfsql.open_model("picks", con).info() == old_info


@pytest.mark.slow
def test_publishing_joins_the_callers_transaction(trained_con):
    con = trained_con
    reader = con.cursor()
    con.execute(f"BEGIN; {INSERT_NEW_USER}")
    train_model(con)
    assert has_user(con, 99)
    assert not has_user(reader, 99)
    con.rollback()
    assert not has_user(con, 99)
    assert len(con.sql("FROM picks.recommend(1)")) == 7


@pytest.mark.slow
def test_interrupted_publishing_preserves_previous_model(trained_con, monkeypatch):
    con = trained_con
    old_info = cfsql.open_model("picks", con).info()
    tables = con.sql("SHOW ALL TABLES").fetchall()

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("cfsql.models.schema_storage.install_interface", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        train_model(con)
    assert cfsql.open_model("picks", con).info() == old_info
    assert con.sql("SHOW ALL TABLES").fetchall() == tables


@pytest.mark.slow
def test_transaction_with_write_to_other_database_can_train_into_file(con, tmp_path):
    con.execute("ATTACH ':memory:' AS other; BEGIN; CREATE TABLE other.log AS SELECT 1")
    train_model(con, path=tmp_path / "picks.duckdb").close()
    assert con.sql("FROM other.log").fetchall() == [(1,)]
    with pytest.raises(cfsql.CfsqlError, match="aborted the open transaction"):
        train_model(con)


@pytest.mark.parametrize(
    "source_type", ["temp table", "registered frame", "frame", "relation", "arrow"]
)
def test_connection_local_sources_are_readable(con, source_type):
    frame = pandas.DataFrame({"user_id": [1, 2], "item_id": [5, 6]})
    con.register("clicks", frame)
    con.execute("CREATE TEMP TABLE recent AS FROM clicks")
    sources = {"temp table": "recent", "registered frame": "clicks", "frame": frame}
    sources |= {"relation": con.sql("FROM recent"), "arrow": con.table("recent").to_arrow_table()}
    with open_workspace(RuntimeOptions(threads=1)) as workspace:
        staged = stage_ratings(workspace, sources[source_type], ReadOptions(), con)
        rows = workspace.con.sql(f"SELECT user_id, item_id FROM {staged.events} ORDER BY ALL")
        assert rows.fetchall() == [(1, 5), (2, 6)]


@pytest.mark.slow
def test_read_only_database_can_be_source_but_not_target(shop, tmp_path):
    with duckdb.connect(shop, read_only=True) as con:
        train_model(con, path=tmp_path / "picks.duckdb").close()
        with pytest.raises(cfsql.CfsqlError, match="read-only"):
            train_model(con)


@pytest.mark.slow
def test_database_with_other_reader_opens_read_only_or_reports_lock(shop, capsys):
    reader_script = (
        "import duckdb, sys; c = duckdb.connect(sys.argv[1], True); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", reader_script, shop], **pipes) as reader:
        reader.stdout.readline()
        options = ["--db", str(shop), "--algorithm", "popular"]
        assert run(["train", "reviews", str(shop.with_name("picks.duckdb")), *options]) == 0
        assert run(["train", "reviews", "picks", *options]) == 1
        reader.communicate(b"\n")
    assert "is in use" in capsys.readouterr().err
