"""--keep and rollback, for files and schemas."""

import errno
import lzma
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import Mock

import duckdb
import pyarrow
import pytest

import cfsql
from cfsql.models import file_storage, find_location
from tests.support import fetch_column, parse_ratings, posix_only

pytestmark = pytest.mark.slow


@dataclass
class Target:
    """A model's path, or the name of its schema on `con`."""

    con: duckdb.DuckDBPyConnection | None
    model: Path | str

    def train(self, rows, **options):
        destination = {"path" if isinstance(self.model, Path) else "name": self.model}
        cfsql.train(
            self.con, rows, algorithm="popular", shortlist=0, threads=1, **destination, **options
        ).close()

    def train_version(self, number, more_rows="", **options):
        self.train(parse_ratings(f"ann: item{number}=5 tea=4; bob: tea=3{more_rows}"), **options)

    def update(self, rows):
        return cfsql.update(self.model, parse_ratings(rows), con=self.con, threads=1)

    def roll_back(self):
        return cfsql.rollback(self.model, con=self.con)

    def list_versions(self):
        versions = find_location(self.model, self.con).list_versions()
        return [version.read_manifest().version for version in versions]

    def read_state(self):
        with cfsql.open_model(self.model, self.con) as model:
            users = sorted(fetch_column(model.view("users"), "user_id"))
            return fetch_column(model.recommend("bob", 1)), model.info()["version"], users


@pytest.fixture(params=["file", "schema"])
def target(request, tmp_path):
    with duckdb.connect(tmp_path / "shop.duckdb") as con:
        yield Target(con, tmp_path / "picks.duckdb" if request.param == "file" else "picks")


def test_rollback_restores_retained_versions(target, tmp_path):
    target.train_version(1)
    target.train_version(2, keep=2)
    assert target.roll_back() == 1
    assert target.read_state() == (["item1"], "1", ["ann", "bob"])
    # Version 1 was trained without `keep`, which must persist after the rollback.
    target.train_version(3)
    target.update("cy: tea=4")
    target.train_version(4)
    assert target.list_versions() == [2, 3]
    assert target.roll_back() == 3
    assert target.read_state() == (["item3"], "3", ["ann", "bob", "cy"])
    assert target.list_versions() == [2]

    target.train_version(5, keep=0)
    with pytest.raises(cfsql.CfsqlError, match=r"(?s)No earlier version.*keep="):
        target.roll_back()
    assert not list(tmp_path.glob("*.versions/[0-9]"))


def test_forget_erases_from_every_version(target, tmp_path):
    """Version 1 has integer IDs, and version 2 has no user but an erased one."""
    integer_rows = pyarrow.table(
        {"user_id": [1, 2, 99], "item_id": ["tea"] * 3, "rating": [5, 4, 3]}
    )
    target.train(integer_rows, feedback="explicit")
    target.train(parse_ratings("former-user: a=1 b=5"), keep=5)
    target.train_version(3, "; secret-user: tea=5")

    user_ids = ["99", "former-user", "secret-user", "absent"]
    assert cfsql.forget(target.model, user_ids, con=target.con, threads=1) == 3
    for path in tmp_path.rglob("*.duckdb*"):
        if path.is_file():
            assert b"former-" not in path.read_bytes() and b"secret-" not in path.read_bytes()
    assert target.read_state() == (["item3"], "3", ["ann", "bob"])
    assert target.roll_back() == 1
    assert target.update("99: tea=3; secret-user: tea=2") == 0
    assert target.read_state() == (["tea"], "1", [1, 2])


def test_drop_model_drops_its_versions():
    with duckdb.connect() as con:
        for number in (1, 2):
            Target(con, "picks").train_version(number, keep=1)
        cfsql.execute(con, "DROP MODEL picks")
        assert con.sql("FROM duckdb_schemas() WHERE schema_name = 'picks'").fetchall() == []


@posix_only
def test_format_1_version_is_retained_with_its_mode_and_restored(cli, monkeypatch):
    fixture_path = next(Path(__file__).parent.glob("format-1/als*.duckdb.xz"))
    path, version_path = Path("picks.duckdb"), Path("picks.duckdb.versions/1/picks.duckdb")
    path.write_bytes(content := lzma.decompress(fixture_path.read_bytes()))
    path.chmod(0o640)
    Target(None, path).train_version(2, keep=1)

    with monkeypatch.context() as patch:  # root may write to a read-only directory
        patch.setattr(
            file_storage, "hold_lock", Mock(side_effect=OSError(errno.EROFS, "Read-only"))
        )
        assert "Cannot roll back picks.duckdb" in cli("rollback", path, status=1).err
    assert version_path.stat().st_mode & 0o777 == 0o640
    assert "version 1 again" in cli("rollback", path).err
    assert path.read_bytes() == content
    with cfsql.open_model(path) as model:
        assert len(model.recommend_for([1, 2], 2, diversity=0.5)) == 4
        with pytest.raises(cfsql.CfsqlError, match=r"written by cfsql 0\.2"):
            model.trending()
