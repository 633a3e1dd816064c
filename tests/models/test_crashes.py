"""Publishing is atomic under SIGKILL, interrupts, a full disk and concurrent readers."""

import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest

import cfsql
from tests.support import CFSQL, ROOT, parse_ratings

pytestmark = pytest.mark.slow

SAMPLE_PATH = ROOT / "data" / "ratings.csv"
FAST_OPTIONS = {"factors": 8, "regularization": 5, "iterations": 3, "objective": "ranking"}


def read_model_state(directory):
    with cfsql.open_model(directory / "movies.duckdb") as model:
        return model.info()["ratings"], len(model.view("ratings")), model.recommend(2).fetchall()


def start_command(arguments, directory):
    environment = os.environ | {"TMPDIR": str(directory / "tmp")}
    return subprocess.Popen(
        [*CFSQL, *arguments], cwd=directory, env=environment, stderr=subprocess.PIPE, text=True
    )


def wait_for_staged_file(process, directory):
    while process.poll() is None and not list(directory.glob(".cfsql-work-*/staged.duckdb")):
        time.sleep(0.002)


def list_temporary_files(directory):
    return [
        path
        for path in directory.rglob("*")
        if path.name not in ("tmp", "batch.csv", "movies.duckdb", ".movies.duckdb.lock")
    ]


@pytest.fixture(scope="module")
def initial_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("initial") / "movies.duckdb"
    cfsql.train(None, SAMPLE_PATH, path=path, algorithm="als", **FAST_OPTIONS).close()
    return path


@pytest.fixture
def directory(initial_model, tmp_path):
    directory = tmp_path / "work"
    (directory / "tmp").mkdir(parents=True)
    (directory / "batch.csv").write_text("user_id,item_id,rating\n2,1,5\n7000,2,4\n7000,1,3\n")
    shutil.copy(initial_model, directory)
    return directory


def test_next_run_deletes_files_of_killed_run(directory):
    old_state = read_model_state(directory)
    with start_command(
        ["train", SAMPLE_PATH, "movies.duckdb", "--iterations", "100000"], directory
    ) as process:
        wait_for_staged_file(process, directory)
        process.kill()
    assert read_model_state(directory) == old_state
    assert list_temporary_files(directory)
    with start_command(["update", "movies.duckdb", "batch.csv"], directory) as process:
        assert process.wait() == 0
    assert list_temporary_files(directory) == []


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_run_prints_nothing_and_leaves_no_files(directory, signal_number):
    old_state = read_model_state(directory)
    with start_command(
        ["train", SAMPLE_PATH, "movies.duckdb", "--iterations", "100000"], directory
    ) as process:
        assert process.stderr.readline().startswith("Read ")
        time.sleep(0.5)
        process.send_signal(signal_number)
        assert process.wait(timeout=30) == 130
        assert process.stderr.read() == ""
    assert read_model_state(directory) == old_state
    assert list_temporary_files(directory) == []


def test_full_disk_error_mentions_free_space(directory):
    old_state = read_model_state(directory)
    limited_command = ["bash", "-c", 'trap "" XFSZ; ulimit -f 600; exec "$@"', "-", *CFSQL]
    result = subprocess.run(
        [*limited_command, "train", SAMPLE_PATH, "movies.duckdb", "--algorithm", "popular"],
        cwd=directory,
        capture_output=True,
        text=True,
    )
    assert (
        result.returncode == 1
        and "free space" in result.stderr
        and "Traceback" not in result.stderr
    )
    assert read_model_state(directory) == old_state
    assert list_temporary_files(directory) == []


def test_reader_sees_consistent_model_during_retraining(tmp_path):
    path = tmp_path / "movies.duckdb"

    def train_versions(versions):
        for version in versions:
            rows = parse_ratings("; ".join(f"u{n}: v{version}=5" for n in range(version + 1)))
            cfsql.train(None, rows, path=path, algorithm="popular").close()

    train_versions([0])
    observed_items = set()
    with ThreadPoolExecutor(1) as pool, duckdb.connect() as con:
        training = pool.submit(train_versions, range(1, 4))
        while not training.done():
            con.execute(f"ATTACH '{path}' (READ_ONLY)")
            ((item, score),) = con.sql(
                "SELECT item_id, score FROM movies.recommend('new')"
            ).fetchall()
            assert item == f"v{score - 1:.0f}" and len(con.table("movies.ratings")) == score
            con.execute("DETACH movies")
            observed_items.add(item)
        training.result()
    assert len(observed_items) > 2
