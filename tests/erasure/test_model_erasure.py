"""Each path by which a user ID enters a model honors its erasures."""

import shutil
from pathlib import Path

import duckdb
import pyarrow
import pytest

import cfsql
from cfsql.training import train as train_module
from tests.erasure.inspection import get_users, read_database_rows, read_file_rows
from tests.support import make_clustered_ratings, posix_only

pytestmark = pytest.mark.slow

EVENTS = pyarrow.table({"user_id": ["u", "v1", "v1.0", "w"], "item_id": list("abbc")})
ATTRIBUTES = pyarrow.table({"user_id": ["u", "v1", "late"], "email": list("xyz")})
OPTIONS = {"algorithm": "popular", "threads": 1}
MODEL, RETAINED_VERSION = Path("picks.duckdb"), Path("picks.duckdb.versions/1/picks.duckdb")


@pytest.fixture(scope="module")
def templates(tmp_path_factory):
    """`trained` has a model of EVENTS and one version. `erased` is the same without v1 and late."""
    root = tmp_path_factory.mktemp("templates")
    (root / "trained").mkdir()
    path = root / "trained" / MODEL
    with cfsql.train(None, EVENTS, path=path, users=ATTRIBUTES, keep=1, **OPTIONS) as model:
        model.save(path)
    shutil.copytree(root / "trained", root / "erased")
    assert cfsql.forget(root / "erased" / MODEL, ["v1", "late", "absent"], threads=1) == 2
    return root


@pytest.fixture
def copy_template(templates, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: shutil.copytree(templates / name, tmp_path, dirs_exist_ok=True)


def read_users(path=MODEL):
    return get_users(read_file_rows(path))


def test_update_excludes_forced_events_attributes_and_absent_users(copy_template):
    copy_template("erased")
    batch = pyarrow.table({"user_id": ["v1", "absent", "new"], "item_id": list("abc")})
    assert cfsql.update(MODEL, batch, users=ATTRIBUTES, force=True, threads=1) == 1
    assert read_users() == {"u", "v1.0", "w", "new"}


@pytest.mark.parametrize("file_is_deleted", [False, True])
def test_train_retains_erasures_of_replaced_model(copy_template, file_is_deleted):
    copy_template("erased")
    if file_is_deleted:
        MODEL.unlink()
    with cfsql.train(None, EVENTS, path=MODEL, users=ATTRIBUTES, **OPTIONS) as model:
        assert len(model.manifest.erasures.entries) == 3
    assert read_users() == {"u", "v1.0", "w"}


def test_tune_and_create_or_replace_retain_erasures_of_schema():
    with duckdb.connect() as con:
        con.from_arrow(make_clustered_ratings()).create("reviews")
        statement = "CREATE OR REPLACE MODEL picks OPTIONS (algorithm = 'popular') AS FROM reviews"
        cfsql.execute(con, statement)
        cfsql.forget("picks", [7], con=con, threads=1)
        expected = {str(user) for user in range(1, 61) if user != 7}
        cfsql.execute(con, statement)
        assert get_users(read_database_rows(con)) == expected
        cfsql.tune(con, "reviews", "picks", trials=1, **OPTIONS)
        assert get_users(read_database_rows(con)) == expected


def test_save_retains_erasures_of_replaced_model(copy_template, templates):
    copy_template("erased")
    with cfsql.open_model(templates / "trained" / MODEL) as model:
        model.save(MODEL)
    assert read_users() == {"u", "v1.0", "w"}


@pytest.mark.parametrize("has_new_rows", [False, True])
def test_update_inherits_erasures_of_store(copy_template, has_new_rows):
    copy_template("trained")
    cfsql.load(EVENTS, "store")
    if has_new_rows:
        cfsql.load(pyarrow.table({"user_id": ["u"], "item_id": ["d"]}), "store")
    cfsql.forget("store", ["v1", "w"])
    assert cfsql.update(MODEL, "store", threads=1) == has_new_rows
    rows = read_file_rows(MODEL)
    assert get_users(rows) == {"u", "v1.0", "late"}
    with cfsql.open_model(MODEL) as model:
        assert model.find_unknown_ids("item", ["b", "c"]) == ["c"]


def test_rows_restored_to_store_count_once_in_model_that_has_them(copy_template):
    copy_template("trained")
    cfsql.load(EVENTS, "store")
    for revoke in (False, True):
        cfsql.forget("store", ["w"], revoke=revoke)
    assert cfsql.load(EVENTS, "store").rows == 1
    assert cfsql.update(MODEL, "store", threads=1) == 0


def test_rollback_erases_a_version_that_an_interrupted_run_missed(copy_template, templates):
    copy_template("erased")
    shutil.copy(templates / "trained" / RETAINED_VERSION, RETAINED_VERSION)
    assert cfsql.rollback(MODEL, threads=1) == 1
    assert read_users() == {"u", "v1.0", "w"}


def test_revocation_survives_a_rollback(copy_template, cli):
    copy_template("erased")
    assert "erasure of 1 user" in cli("forget", MODEL, "--user", "v1", "--revoke").err
    cfsql.rollback(MODEL)
    assert cfsql.update(MODEL, EVENTS, users=ATTRIBUTES, threads=1) == 1
    assert read_users() == {"u", "v1", "v1.0", "w"}


@posix_only
def test_train_does_not_undo_a_concurrent_forget(copy_template, templates, monkeypatch):
    copy_template("trained")
    fit = train_module.fit_algorithm

    def fit_during_forget(*arguments, **options):
        shutil.copy(templates / "erased" / MODEL, MODEL)
        return fit(*arguments, **options)

    monkeypatch.setattr(train_module, "fit_algorithm", fit_during_forget)
    with pytest.raises(cfsql.CfsqlError, match="Another run changed"):
        cfsql.train(None, EVENTS, path=MODEL, **OPTIONS)
    assert "v1" not in get_users(read_file_rows(MODEL, with_versions=False))


def test_forget_erases_versions_of_renamed_file(copy_template, caplog):
    copy_template("trained")
    abandoned_directory = RETAINED_VERSION.parent / ".cfsql-work-0a"
    abandoned_directory.mkdir()
    shutil.copy(MODEL, abandoned_directory)
    renamed = MODEL.rename("live.duckdb")
    assert cfsql.forget(renamed, ["v1", "v1.0"], threads=1) == 2
    assert read_users(renamed) == read_users(RETAINED_VERSION) == {"u", "w", "late"}
    assert not abandoned_directory.exists() and "WARNING" not in caplog.text


def test_forget_warns_of_unreachable_versions(copy_template, caplog):
    copy_template("trained")
    cfsql.forget(shutil.copy(MODEL, "live.duckdb"), ["absent"], threads=1)
    assert "picks.duckdb.versions may hold earlier versions" in caplog.text
    assert "If the file was moved" in caplog.text
    MODEL.unlink()
    assert cfsql.forget(MODEL, ["w"], threads=1) == 1
    assert "w" not in read_users(RETAINED_VERSION)


def test_rollback_finds_versions_renamed_with_the_file(copy_template):
    copy_template("trained")
    Path("picks.duckdb.versions").rename("live.duckdb.versions")
    assert cfsql.rollback(MODEL.rename("live.duckdb")) == 1
