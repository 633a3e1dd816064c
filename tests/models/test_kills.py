"""SIGKILL before each change to a model's files, or to its schema, leaves a consistent model."""

import shutil
from contextlib import chdir
from pathlib import Path

import duckdb
import pytest

import cfsql
from tests.kill_points import record_kill_states
from tests.support import fetch_column

pytestmark = pytest.mark.slow

FILE, SCHEMA = ["picks.duckdb"], ["picks", "--db", "shop.duckdb"]
TRAIN_FLAGS = ["--algorithm", "popular", "--shortlist", "0", "--keep", "1"]
INITIAL_STATE = [("item2", 4), ("item1", 4)]


@pytest.fixture(scope="module")
def initial_directories(tmp_path_factory):
    """A directory for each storage type, with version 2 of a model and its kept version 1."""
    directories = {name: tmp_path_factory.mktemp("initial") for name in (FILE[0], SCHEMA[0])}
    for name, directory in directories.items():
        with chdir(directory), duckdb.connect("shop.duckdb") as con:
            Path("more.csv").write_text("user_id,item_id,rating\ndi,tea,4\n")
            for version in (1, 2, 3):
                Path(f"version{version}.csv").write_text(
                    f"user_id,item_id,rating\nann,item{version},5\nann,tea,4\nbob,tea,3\ncy,tea,1\n"
                )
            target = {"path": name} if name == FILE[0] else {"name": name}
            for source in ("version1.csv", "version2.csv"):
                cfsql.train(con, source, algorithm="popular", shortlist=0, keep=1, **target).close()
    return directories


def read_model_versions(directory, name):
    """Return bob's list and the rating count of the model, and then those after each rollback."""
    versions = []
    with chdir(directory), duckdb.connect("shop.duckdb") as con:
        while True:
            with cfsql.open_model(name, con) as model:
                versions.append((*fetch_column(model.recommend("bob")), len(model.view("ratings"))))
            try:
                cfsql.rollback(name, con=con)
            except cfsql.CfsqlError as error:
                assert "No earlier version" in str(error)
                return versions


@pytest.mark.parametrize(
    ("model", "command", "allowed_states"),
    [
        (
            FILE,
            ["train", "version3.csv", *FILE, *TRAIN_FLAGS],
            [[("item3", 4), *INITIAL_STATE], [("item3", 4), INITIAL_STATE[0]]],
        ),
        (FILE, ["rollback", *FILE], [INITIAL_STATE[1:]]),
        (
            FILE,
            ["update", *FILE, "more.csv"],
            [[("item2", 5), *INITIAL_STATE], [("item2", 5), INITIAL_STATE[0]]],
        ),
        (
            FILE,
            ["forget", *FILE, "--user", "cy"],
            [[INITIAL_STATE[0], ("item1", 3)], [("item2", 3), ("item1", 3)]],
        ),
        (
            SCHEMA,
            ["train", "version3.csv", *SCHEMA, *TRAIN_FLAGS],
            [[("item3", 4), INITIAL_STATE[0]]],
        ),
        (SCHEMA, ["rollback", *SCHEMA], [INITIAL_STATE[1:]]),
    ],
    ids=["train", "rollback", "update", "forget", "train a schema", "roll a schema back"],
)
def test_kill_at_any_step_leaves_consistent_model(
    initial_directories, tmp_path, model, command, allowed_states
):
    directory = shutil.copytree(initial_directories[model[0]], tmp_path / "work")
    states = [
        read_model_versions(each, model[0]) for each in record_kill_states(directory, command)
    ]

    assert [state for state in states if state not in (INITIAL_STATE, *allowed_states)] == []
    assert states[0] == INITIAL_STATE
    assert states[-2] != INITIAL_STATE and states[-1] == allowed_states[-1]
