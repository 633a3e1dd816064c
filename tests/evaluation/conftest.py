import csv
import io
import random
from datetime import datetime, timedelta

import pyarrow
import pytest

from cfsql.cli.app import run
from cfsql.db.connection import RuntimeOptions
from cfsql.db.workspace import open_workspace


@pytest.fixture
def workspace():
    with open_workspace(RuntimeOptions(threads=1)) as workspace:
        yield workspace


@pytest.fixture(scope="session")
def make_table():
    """Return a function that builds a source from tuples: user, item, then any rating and day."""

    def build_table(rows, columns=("user_id", "item_id", "rating", "timestamp")):
        rows = [dict(zip(columns, row, strict=False)) for row in rows]
        for row in rows:
            if row.get("timestamp") is not None:
                row["timestamp"] = datetime(2025, 1, 1) + timedelta(days=row["timestamp"])
        return pyarrow.Table.from_pylist(rows)

    return build_table


@pytest.fixture(scope="session")
def clustered_rows():
    """Rows of 90 users in 3 clusters. Each cluster likes 15 of 45 items, and dislikes the rest."""
    rng, rows = random.Random(0), []
    for user in range(90):
        liked = [item for item in range(45) if item % 3 == user % 3]
        disliked = [item for item in range(45) if item not in liked]
        for items, count, ratings in ((liked, 10, (4, 5)), (disliked, 3, (1, 2))):
            for item in rng.sample(items, count):
                rows.append((user, item, rng.choice(ratings), rng.randrange(200)))
    return rows


@pytest.fixture
def run_command(capsys, tmp_path, monkeypatch):
    """Return a function that runs the CLI in `tmp_path`, and returns status, CSV rows and stderr."""
    monkeypatch.chdir(tmp_path)

    def run_cli(*arguments):
        status = run([str(argument) for argument in arguments])
        stdout, stderr = capsys.readouterr()
        return status, list(csv.DictReader(io.StringIO(stdout))), stderr

    return run_cli
