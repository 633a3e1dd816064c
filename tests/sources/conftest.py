import pandas as pd
import pytest

from cfsql.db.connection import RuntimeOptions
from cfsql.db.workspace import open_workspace
from cfsql.sources import ReadOptions
from cfsql.sources.columns.selection import choose_columns
from cfsql.sources.ratings import read_ratings
from cfsql.sources.readers import FileInput, open_input


@pytest.fixture
def workspace():
    with open_workspace(RuntimeOptions()) as workspace:
        yield workspace


@pytest.fixture(scope="module")
def shared_workspace():
    """One workspace for tests that only replace views. Opening one takes half as long as a read."""
    with open_workspace(RuntimeOptions(threads=1)) as workspace:
        yield workspace


@pytest.fixture
def write_file(tmp_path):
    """A function that writes text or bytes to a file, and returns its path."""

    def write_file(content, name="ratings.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file


@pytest.fixture
def write_csv(write_file):
    """A function that writes a CSV file of named columns, or of unnamed ones with no header."""

    def write_csv(*unnamed, **named):
        frame = pd.DataFrame(named or dict(enumerate(unnamed)))
        return write_file(frame.to_csv(index=False, header=bool(named)))

    return write_csv


@pytest.fixture
def choose_roles(workspace):
    """A function that returns the header or position of each role in a file, without staging it."""

    def choose_roles(path, **option_values):
        options = ReadOptions(**option_values)
        mapping = choose_columns(
            open_input(workspace, FileInput(path.name, path), options), options, None
        )
        return {role: name for role, name in mapping.get_format().columns.items() if name}

    return choose_roles


@pytest.fixture
def stage_source(workspace):
    """A function that stages a source, and returns it with its (user, item, rating, time) rows."""

    def stage_source(source, con=None, *, id_types=None, **options):
        parsed = read_ratings(workspace, source, ReadOptions(**options), con)
        staged = parsed.stage(parsed.infer_id_types(id_types))
        query = "SELECT user_id, item_id, rating, timestamp FROM events ORDER BY position"
        rows = workspace.con.sql(query).fetchall()
        assert staged.row_count == len(rows)
        return staged, rows

    return stage_source
