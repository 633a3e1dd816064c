"""Replacing, naming and attaching a model's file."""

import os
import shutil
import stat
from unittest.mock import Mock

import duckdb
import pyarrow
import pytest

import cfsql
from cfsql import CfsqlError
from cfsql.db.files import copy_permissions, get_lock_path
from cfsql.training import update
from tests.support import (
    fetch_column,
    make_catalog,
    make_clustered_ratings,
    parse_ratings,
    posix_only,
)

pytestmark = pytest.mark.slow


def train_model(path, source=None, **options):
    """Train without shortlists, which no test here depends on, and return `path`."""
    options = {"algorithm": "popular", "shortlist": 0, "threads": 1} | options
    cfsql.train(
        None, parse_ratings("u: a=5") if source is None else source, path=path, **options
    ).close()
    return path


@pytest.fixture(scope="module")
def template_path(tmp_path_factory):
    return train_model(
        tmp_path_factory.mktemp("template") / "movies.duckdb", parse_ratings("u: old=5")
    )


@pytest.fixture
def path(template_path, tmp_path):
    """A model of one rating, of the item `old`."""
    return template_path.copy_into(tmp_path)


def execute_in_file(path, statements):
    with duckdb.connect(str(path)) as con:
        con.execute(statements)
    return path


@pytest.mark.parametrize(
    ("modify_file", "message"),
    [
        (lambda path: path.write_text("user_id,item_id\n1,2\n"), "is not a cfsql model"),
        (
            lambda path: execute_in_file(
                path, "CREATE OR REPLACE VIEW info AS SELECT 1 AS key, 2 AS value"
            ),
            "is not a cfsql model",
        ),
        (
            lambda path: execute_in_file(path, "CREATE TABLE notes AS SELECT 1"),
            r"more than a model \(notes\)",
        ),
        (lambda path: path.write_bytes(path.read_bytes()[:20_000]), "is damaged"),
    ],
)
def test_file_with_other_content_is_never_replaced(path, tmp_path, modify_file, message):
    modify_file(path)
    before = path.read_bytes()
    with pytest.raises(CfsqlError, match=message):
        train_model(path)
    assert path.read_bytes() == before
    assert set(tmp_path.iterdir()) <= {path, get_lock_path(path)}


def test_newer_format_is_rejected_with_its_number(path):
    execute_in_file(
        path,
        "CREATE OR REPLACE VIEW info AS FROM (VALUES ('format_version', '99')) AS t (key, value)",
    )
    for operation in (cfsql.open_model, train_model):
        with pytest.raises(CfsqlError, match=r"format 99.*\nUpgrade"):
            operation(path)


def test_unknown_manifest_key_is_reported(path):
    with cfsql.open_model(path) as model:
        table = model.manifest.object_names.get_internal_name("manifest")
    execute_in_file(path, f"""UPDATE {table} SET json = json_merge_patch(json, '{{"added": 1}}')""")
    with pytest.raises(CfsqlError, match=r"does not know: added\.\nUpgrade"):
        cfsql.open_model(path)


@posix_only
def test_retraining_preserves_permissions_and_symlinks_and_deletes_stale_wal(path, tmp_path):
    target = path
    target.chmod(0o640)
    (tmp_path / "live").mkdir()
    link = tmp_path / "live" / "movies.duckdb"
    link.symlink_to(target)
    train_model(link, parse_ratings("u: a=5"))
    assert link.is_symlink() and stat.S_IMODE(target.stat().st_mode) == 0o640

    target.unlink()
    target.with_suffix(".duckdb.wal").write_bytes(b"left by another database" * 99)
    assert fetch_column(
        cfsql.open_model(train_model(target, parse_ratings("u: b=5"))).recommend("v")
    ) == ["b"]


@pytest.mark.parametrize(
    "name", ['2024 it\'s "Ünï-mine"; --', "ratings", "items", "model", "select"]
)
def test_model_name_may_be_keyword_or_need_quotes(tmp_path, name):
    with cfsql.open_model(
        train_model(
            tmp_path / f"{name}.v2.duckdb",
            make_clustered_ratings(),
            algorithm="als",
            factors=2,
            regularization=0.1,
            iterations=1,
        )
    ) as model:
        assert model.name == name
        results = (model.recommend(1), model.recommend_given([1], [5]), model.similar_items(1))
        assert [len(rows) for rows in results] == [10, 10, 10]
        assert len(model.recommend_for([1, 2])) == 20 and 1 <= model.predict(1, 1) <= 5


def test_reserved_name_is_rejected(tmp_path):
    with pytest.raises(CfsqlError, match="name="):
        train_model(tmp_path / "main.duckdb")


def test_update_preserves_model_name_of_renamed_file(path, tmp_path):
    renamed = path.rename(tmp_path / "temp.duckdb")
    cfsql.update(renamed, parse_ratings("v: old=4"))
    model = cfsql.attach(duckdb.connect(), renamed)
    assert (model.name, model.info()["users"]) == ("movies", "2")


@posix_only
def test_reload_reads_new_file_and_duplicate_name_is_rejected(path, tmp_path):
    con = duckdb.connect()
    model = cfsql.attach(con, path)
    train_model(path, parse_ratings("u: new=5"))
    assert fetch_column(model.recommend("v")) == ["old"]
    model.reload()
    assert fetch_column(model.recommend("v")) == ["new"]
    with pytest.raises(CfsqlError, match="attached already"):
        cfsql.attach(con, shutil.copy(path, tmp_path / "copy.duckdb"))


@posix_only
def test_update_never_overwrites_concurrently_changed_model(path, monkeypatch):
    fit = update.fit_algorithm

    def fit_while_another_run_trains(*arguments, **options):
        train_model(path, parse_ratings("u: newer=5"))
        return fit(*arguments, **options)

    monkeypatch.setattr(update, "fit_algorithm", fit_while_another_run_trains)
    with pytest.raises(CfsqlError, match="Another run changed"):
        cfsql.update(path, parse_ratings("v: old=4"))
    assert fetch_column(cfsql.open_model(path).view("items")) == ["newer"]


@pytest.mark.parametrize("algorithm", ["auto", "user-knn", "content"])
def test_erased_user_is_absent_from_file_bytes(tmp_path, algorithm):
    user_id, address = "zq-private-person", "9 Secret Street"
    rows = parse_ratings(f"{user_id}: a=5 unique-item=4; u: a=5 b=3; v: a=4 b=2")
    users = pyarrow.table({"user_id": [user_id, "u"], "address": [address, "here"]})
    path = train_model(
        tmp_path / "m.duckdb", rows, algorithm=algorithm, users=users, items=make_catalog("abcd")
    )
    private_values = [text.encode() for text in (user_id, address, "unique-item")]
    assert all(value in path.read_bytes() for value in private_values)
    assert cfsql.forget(path, [user_id]) == 1
    assert not any(value in path.read_bytes() for value in private_values)
    assert set(tmp_path.iterdir()) - {get_lock_path(path)} == {path}
    assert cfsql.update(path, rows) == 0  # a retried job does not restore the user


@pytest.mark.skipif(os.name == "nt" or os.getuid() != 0, reason="only root may call chown")
def test_retraining_preserves_owner_and_group(path):
    os.chown(path, 1234, 5678)
    path.chmod(0o640)
    os.utime(path, (0, 0))
    after = train_model(path).stat()
    assert (after.st_uid, after.st_gid, stat.S_IMODE(after.st_mode)) == (1234, 5678, 0o640)
    assert after.st_mtime > 0


@pytest.mark.skipif(os.name == "nt" or os.getuid() != 0, reason="only root may call chown")
@pytest.mark.parametrize(("before", "after"), [(0o640, 0o600), (0o664, 0o644), (0o604, 0o600)])
def test_failed_chown_grants_no_new_read_access(tmp_path, monkeypatch, before, after):
    old, new = tmp_path / "old", tmp_path / "new"
    old.touch()
    new.touch()
    os.chown(old, 1234, 5678)
    old.chmod(before)
    monkeypatch.setattr(os, "chown", Mock(side_effect=PermissionError))
    copy_permissions(old, new)
    assert stat.S_IMODE(new.stat().st_mode) == after


def retrain_and_get_name(path, **options):
    with cfsql.open_model(train_model(path, **options)) as model:
        return model.name


def test_retraining_preserves_explicit_name_unless_overridden(tmp_path):
    path = train_model(tmp_path / "main.duckdb", name="picks")
    assert retrain_and_get_name(path) == "picks"
    assert retrain_and_get_name(path.rename(tmp_path / "live.duckdb")) == "picks"
    assert retrain_and_get_name(tmp_path / "live.duckdb", name="other") == "other"


@posix_only
def test_symlink_preserves_model_name_and_copy_uses_file_name(path, tmp_path):
    copy = shutil.copy(path, tmp_path / "staging.duckdb")
    assert retrain_and_get_name(copy) == "staging"
    (tmp_path / "live.duckdb").symlink_to(copy)
    assert retrain_and_get_name(tmp_path / "live.duckdb") == "staging"


def test_inapplicable_name_is_rejected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(CfsqlError, match=r"path='picks\.duckdb'"):
        cfsql.train(None, parse_ratings("u: a=5"), "picks")
    with pytest.raises(CfsqlError, match="writes no model"):
        cfsql.train(None, "events.parquet", "picks", spark="local", output_parquet="lists")
    assert not list(tmp_path.iterdir())


def test_read_message_counts_attribute_only_ids_separately(tmp_path, caplog):
    caplog.set_level("INFO", "cfsql")
    users = pyarrow.table({"user_id": ["u", "x", "y"], "age": [30, 40, 50]})
    train_model(
        tmp_path / "m.duckdb", parse_ratings("u: a=5 b=3"), users=users, items=make_catalog("abc")
    )
    assert "2 pairs, 1 users, 2 items; users= adds 2; items= adds 1." in caplog.text
