"""A model file among the user's other databases."""

import shutil

import duckdb
import pytest

import cfsql

pytestmark = pytest.mark.slow

TOP_ITEM_QUERY = "SELECT item_id FROM {}.recommend(1, n := 1)"


@pytest.fixture
def train_file(con, tmp_path):
    def train_model(file="picks.duckdb", source="reviews", **options):
        cfsql.train(
            con, source, path=tmp_path / file, algorithm="popular", threads=1, **options
        ).close()
        return tmp_path / file

    return train_model


def test_caller_tables_named_like_model_tables_are_not_read(con, train_file):
    for table in ("items", "users", "ratings"):
        con.execute(f"CREATE VIEW {table} AS SELECT error('read') AS item_id")
    con.execute(f"ATTACH '{train_file()}' (READ_ONLY)")
    assert con.sql(TOP_ITEM_QUERY.format("picks")).fetchall() == [(2,)]


def test_second_build_under_another_alias_fails_instead_of_reading_the_first(con, train_file):
    second = train_file("second.duckdb", name="picks", exclude_item=[2])
    con.execute(f"ATTACH '{train_file()}' (READ_ONLY); ATTACH '{second}' AS second (READ_ONLY)")
    with pytest.raises(duckdb.CatalogException):
        con.sql(TOP_ITEM_QUERY.format("second"))


def test_renamed_file_attaches_under_its_model_name(con, train_file, tmp_path):
    con.execute(f"ATTACH '{train_file().rename(tmp_path / 'monday.duckdb')}' AS picks (READ_ONLY)")
    assert con.sql(TOP_ITEM_QUERY.format("picks")).fetchall() == [(2,)]


def test_copy_saved_under_a_new_name_works_without_the_original(con, train_file, tmp_path):
    with cfsql.open_model(train_file()) as model:
        model.save(tmp_path / "other.duckdb")
    con.execute(f"ATTACH '{tmp_path}/other.duckdb' (READ_ONLY)")
    assert con.sql(TOP_ITEM_QUERY.format("other")).fetchall() == [(2,)]


@pytest.mark.parametrize(("file", "name"), [("picks.v2.duckdb", "picks"), ("a-b.duckdb", '"a-b"')])
def test_model_name_matches_the_default_attach_alias(train_file, stock_client, file, name):
    script = f"ATTACH '{train_file(file)}' (READ_ONLY); {TOP_ITEM_QUERY.format(name)}"
    assert stock_client(":memory:", script) == [(2,)]


def test_user_database_is_never_replaced_by_a_model(con, train_file, shop, tmp_path):
    con.execute("CHECKPOINT")
    copy = shutil.copy(shop, tmp_path / "sales.duckdb")
    with pytest.raises(cfsql.CfsqlError, match="not a cfsql model"):
        train_file("sales.duckdb")
    assert copy.read_bytes() == shop.read_bytes()
