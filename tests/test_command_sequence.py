"""The common commands in sequence, each in a new process. `make test-windows` runs this too."""

import subprocess
import sys

import duckdb
import pyarrow.csv
import pytest

import cfsql
from tests.support import CFSQL, fetch_column, make_timestamped_ratings, parse_ratings

pytestmark = pytest.mark.slow


def test_commands_from_demo_to_forget_succeed(tmp_path):
    def run_cfsql(*arguments):
        process = subprocess.run([*CFSQL, *map(str, arguments)], cwd=tmp_path, capture_output=True)
        assert process.returncode == 0, process.stderr.decode()
        return process.stdout.decode()

    (tmp_path / "more.csv").write_text("user_id,item_id,rating\nŁucja,1,5\nŁucja,2,1\n", "utf-8")
    if sys.platform == "win32":  # elsewhere test_packaging.py runs the demo as a process
        assert "Blade Runner" in run_cfsql("demo")
    pyarrow.csv.write_csv(make_timestamped_ratings(), tmp_path / "first.csv")
    run_cfsql("load", "first.csv", "--store", "ratings")
    for algorithm in ("popular", "item-knn"):
        run_cfsql("train", "ratings", "m.duckdb", "--algorithm", algorithm, "--keep", 1)
    run_cfsql("load", "more.csv", "--store", "ratings")
    run_cfsql("update", "m.duckdb", "ratings")
    assert "Łucja," in run_cfsql("recommend", "m.duckdb", "Łucja")
    for target in ("m.duckdb", "ratings"):
        run_cfsql("forget", target, "--user", "Łucja")
    run_cfsql("rollback", "m.duckdb")

    files = [path for path in tmp_path.rglob("*") if path.suffix in (".duckdb", ".parquet")]
    assert not any("Łucja".encode() in path.read_bytes() for path in files)
    assert "item-knn" in run_cfsql("info", "m.duckdb")
    assert not list(tmp_path.glob(".cfsql-*"))


@pytest.mark.skipif(sys.platform != "win32", reason="other systems replace a file that is open")
def test_open_model_is_not_replaced_until_it_is_closed(tmp_path):
    options = {"path": tmp_path / "m.duckdb", "algorithm": "popular"}
    with cfsql.train(None, parse_ratings("u: a=5 b=1"), **options) as model:
        cfsql.update(model, parse_ratings("v: c=5"))
        assert sorted(fetch_column(model.view("items"))) == ["a", "b", "c"]
    with options["path"].open("rb"), pytest.raises(cfsql.CfsqlError, match="must close it"):
        cfsql.train(None, parse_ratings("u: x=5 y=1"), **options)
    assert len(cfsql.attach(duckdb.connect(), options["path"]).view("items")) == 3
