import duckdb
import pytest

import cfsql

# Shortlists are a cache, which tests/rules checks for both roles.
DEFAULTS = {"feedback": "explicit", "shortlist": 0}


@pytest.fixture(params=["user", "item"])
def role(request):
    return request.param


@pytest.fixture
def train():
    """Yield a function that trains a schema model, which replaces the previous one."""
    with duckdb.connect() as con:
        yield lambda source, role="user", **options: cfsql.train(
            con, source, "picks", algorithm=f"{role}-knn", **DEFAULTS | options
        )
