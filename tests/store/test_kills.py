"""SIGKILL before each change to the file system leaves the old or the new rows."""

import os
import random
import subprocess
import time

import pytest

import cfsql
from cfsql import forget, load
from cfsql.db.connection import RuntimeOptions
from cfsql.db.workspace import open_workspace
from cfsql.sources import ReadOptions, stage_ratings
from tests.kill_points import record_kill_states
from tests.support import CFSQL

pytestmark = pytest.mark.slow

OLD_ROWS = [(1, 1, 5), (2, 1, 4), (1, 2, 3)]


def normalize_rows(rows):
    return sorted((str(user), str(item), rating) for user, item, rating in rows)


def read_staged_rows(store):
    """Return the rows that training would read from the store."""
    with open_workspace(RuntimeOptions()) as workspace:
        staged = stage_ratings(workspace, store, ReadOptions(), None)
        rows = workspace.con.sql(f"SELECT user_id, item_id, rating FROM {staged.events}")
        return normalize_rows(rows.fetchall())


@pytest.mark.parametrize(
    ("added_row", "min_parts", "new_rows"),
    [
        pytest.param((3, 3, 1), 2, [*OLD_ROWS, (3, 3, 1)], id="extend the last part"),
        pytest.param(
            (3, "x", 1), 9, [(1, "1", 5), (2, "1", 4), (1, "2", 3), (3, "x", 1)], id="widen"
        ),
        pytest.param(None, 9, [(2, 1, 4)], id="forget"),
    ],
)
def test_kill_at_any_step_leaves_old_or_new_rows(
    tmp_path, write_batch, read_with_duckdb, added_row, min_parts, new_rows
):
    directory = tmp_path / "work"
    directory.mkdir()
    load(write_batch(*OLD_ROWS[:2]), directory / "store")
    load(write_batch(OLD_ROWS[2]), directory / "store")
    source = write_batch(added_row) if added_row else None
    command = (
        ["load", source, "--store", "store"] if added_row else ["forget", "store", "--user", "1"]
    )
    setup = f"import cfsql.store; cfsql.store.MIN_PARTS_TO_EXTEND = {min_parts}"
    states = []
    for state_directory in record_kill_states(directory, command, setup):
        store = state_directory / "store"
        states.append(read_staged_rows(store))
        assert states[-1] in (normalize_rows(OLD_ROWS), normalize_rows(new_rows))
        # A Parquet glob may still return some rows of a user who is being erased.
        glob_rows = normalize_rows(
            row for row in read_with_duckdb(store) if added_row or row[0] != 1
        )
        assert glob_rows in (normalize_rows(OLD_ROWS), normalize_rows(new_rows))

        load(source, store) if source else forget(store, [1])
        assert read_with_duckdb(store) == new_rows
        assert all(path.is_file() for path in store.iterdir())
    assert states[0] == normalize_rows(OLD_ROWS)
    assert states.count(normalize_rows(new_rows)) > 1


def test_links_left_by_killed_format_1_run_become_files(store, write_batch, read_with_duckdb):
    load(write_batch(*OLD_ROWS), store)
    (part,) = store.glob("*.parquet")
    (store / ".pending/old").mkdir(parents=True)
    part.rename(store / ".pending/old" / part.name)
    (store / ".pending/live").symlink_to("old")
    for name in (part.name, "00000002-aaaaaaaa.cfsql.parquet"):
        (store / name).symlink_to(f".pending/live/{name}")

    assert read_staged_rows(store) == normalize_rows(OLD_ROWS)
    load(write_batch((3, 3, 1)), store)
    assert read_with_duckdb(store) == [*OLD_ROWS, (3, 3, 1)]
    assert all(path.is_file() and not path.is_symlink() for path in store.iterdir())


def test_random_kills_of_two_writers_corrupt_neither_store_nor_model(
    tmp_path, store, write_batch, read_with_duckdb
):
    """Each batch has two rows, of one user. CFSQL_KILLS sets the number of kills."""
    model, generator = tmp_path / "m.duckdb", random.Random(0)
    load(write_batch((0, 1, 5), (0, 2, 1)), store)
    start = time.monotonic()
    subprocess.run(
        [*CFSQL, "train", store, model, "--algorithm", "popular", "--keep", "1"], check=True
    )
    duration = time.monotonic() - start
    for iteration in range(int(os.environ.get("CFSQL_KILLS", 4)) // 2):
        files = [
            write_batch((user, 1, 5), (user, 2, 1))
            for user in (2 * iteration + 1, 2 * iteration + 2)
        ]
        commands = [
            ["update", model, f] if iteration % 2 else ["load", f, "--store", store] for f in files
        ]
        writers = [
            subprocess.Popen([*CFSQL, *each], stderr=subprocess.DEVNULL) for each in commands
        ]
        time.sleep(duration * generator.uniform(0.3, 0.9))
        for writer in writers:
            time.sleep(duration * generator.uniform(0, 0.3))
            writer.kill()
            writer.wait()
        with cfsql.open_model(model) as reopened:
            assert reopened.view("users").select("rating_count").distinct().fetchall() == [(2,)]
            assert len(reopened.recommend("new")) == 2
        rows = read_with_duckdb(store)
        assert rows == [(user, *rest) for user, *_ in rows[::2] for rest in ((1, 5), (2, 1))]
    assert load(write_batch((-1, 1, 5)), store).total_rows == len(read_with_duckdb(store))
