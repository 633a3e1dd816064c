"""One suite of rules. A test that reaches an algorithm's own code runs over every algorithm."""

from contextlib import ExitStack
from functools import cache

import duckdb
import numpy as np
import pyarrow
import pytest

import cfsql
from cfsql.algorithms import ALGORITHMS
from tests.support import add_step_column, make_catalog, make_repeated_ratings

FAST_OPTIONS = {"bpmf": {"iterations": 30}}


def train_in_schema(con, algorithm, source, name="picks", items=None, **options):
    """Train a schema model. For `content`, `items` defaults to those of `source`."""
    if items is None and algorithm == "content":
        ids = duckdb.connect(config={"arrow_lossless_conversion": True}).from_arrow(source)
        ids = ids.select("item_id").distinct().order("item_id").to_arrow_table()["item_id"]
        items = make_catalog(range(len(ids))).set_column(0, "item_id", ids)
    if algorithm == "sequence" and "timestamp" not in source.column_names:
        source, options = add_step_column(source), options | {"order_col": "step"}
    options = FAST_OPTIONS.get(algorithm, {}) | options
    return cfsql.train(con, source, name, algorithm=algorithm, items=items, **options)


def list_algorithms(*excluded):
    """Return the algorithms as parameters. `make check` runs only the default, auto."""
    return [
        pytest.param(name, marks=() if name == "auto" else pytest.mark.slow)
        for name in ALGORITHMS
        if name not in excluded
    ]


def parametrize_algorithms(*, excluded):
    return pytest.mark.parametrize("algorithm", list_algorithms(*excluded), indirect=True)


# bpmf ranks with the code of als, so a test of lists alone omits it.
ranking_algorithms = parametrize_algorithms(excluded=["bpmf"])
personalized_algorithms = parametrize_algorithms(excluded=["bpmf", "popular"])


def format_text_id(number):
    """Return an ID that sorts as `number` does. Those of 2k - 1 and 2k differ only in case."""
    return f"it's {(number + 1) // 2:03}{'aA'[number % 2]}"


def convert_ids_to_text(rows):
    for name in {"user_id", "item_id"} & set(rows.column_names):
        ids = pyarrow.array(map(format_text_id, rows[name].to_pylist()))
        rows = rows.set_column(rows.column_names.index(name), name, ids)
    return rows


@pytest.fixture(scope="session", params=list_algorithms())
def algorithm(request):
    return request.param


@pytest.fixture
def train(algorithm):
    with duckdb.connect() as con:
        yield lambda source, *name, **options: train_in_schema(
            con, algorithm, source, *name, **options
        )


@pytest.fixture(scope="session")
def open_connection():
    """A factory of connections that stay open until the session ends."""
    with ExitStack() as stack:
        yield lambda: stack.enter_context(duckdb.connect())


@pytest.fixture(scope="session")
def get_model(open_connection):
    """Maps an algorithm to its model of 60 users and 40 items. Tests must not modify it."""

    @cache
    def train_model(algorithm):
        rows, items = make_repeated_ratings(), make_catalog(range(1, 41))
        return train_in_schema(open_connection(), algorithm, rows, items=items, threads=1)

    return train_model


@pytest.fixture(scope="session")
def model(get_model, algorithm):
    return get_model(algorithm)


@pytest.fixture(scope="session")
def als_model(get_model):
    """For behavior in which no algorithm has code."""
    return get_model("als")


@pytest.fixture(scope="session")
def text_model(open_connection, algorithm):
    """As `model`, but with text IDs, shuffled rows, two threads and short shortlists."""
    rows, items = map(convert_ids_to_text, (make_repeated_ratings(), make_catalog(range(1, 41))))
    shuffled = rows.take(np.random.default_rng(1).permutation(len(rows)))
    return train_in_schema(
        open_connection(), algorithm, shuffled, items=items, threads=2, shortlist=5
    )
