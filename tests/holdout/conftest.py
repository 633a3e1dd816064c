import pytest

from cfsql.db.connection import RuntimeOptions
from cfsql.db.workspace import open_workspace


@pytest.fixture(scope="module")
def workspace():
    with open_workspace(RuntimeOptions(threads=1)) as workspace:
        yield workspace
