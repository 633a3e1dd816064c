"""Splits of a table of indexes."""

import pytest

from cfsql.holdout import Splitter


@pytest.fixture(scope="module", autouse=True)
def create_clicks(workspace):
    workspace.create_table_as(
        "clicks",
        "SELECT n // 10 AS u, n % 10 AS i, n % 10 AS step, DATE '2025-01-01' + (n // 10)::INT AS day"
        " FROM range(100) AS t (n)",
    )


def fetch_held_out_pairs(workspace, query):
    rows = workspace.con.sql(query)
    assert (len(rows), rows.columns) == (100, ["u", "i", "step", "day", "fold"])
    return sorted(rows.filter("fold = 1").select("u, i").fetchall())


@pytest.mark.parametrize(
    ("time_column", "order", "cutoff"),
    [("day", "time", "2025-01-09"), ("DATE '2025-01-01'", "step", "8")],
)
def test_splitter_orders_by_time_or_else_by_step(workspace, time_column, order, cutoff):
    splitter = Splitter(workspace, "clicks", "u", "i", time_column, "step")
    assert (splitter.order, splitter.find_cutoff(0.2)) == (order, cutoff)
    latest = [(u, i) for u in range(10) for i in range(10) if (u if order == "time" else i) >= 8]
    assert fetch_held_out_pairs(workspace, splitter.split_at_cutoff(cutoff)) == latest
    last_step = [(u, 9) for u in range(10)]
    assert fetch_held_out_pairs(workspace, splitter.split_last_steps()) == last_step
    last_two = [(u, i) for u in range(10) for i in (8, 9)]
    assert fetch_held_out_pairs(workspace, splitter.split_last_steps(step_count=2)) == last_two
    assert len(fetch_held_out_pairs(workspace, splitter.split_last_steps(step_count=10))) == 90


def test_splitter_without_time_or_step_has_no_cutoff(workspace):
    splitter = Splitter(workspace, "clicks", "u", "i")
    assert (splitter.order, splitter.find_cutoff(0.2)) == (None, None)


def test_random_split_holds_out_a_fraction_of_the_eligible_rows(workspace):
    query = Splitter(workspace, "clicks", "u", "i").split_randomly(0.25, row_filter="u < 4")
    pairs = fetch_held_out_pairs(workspace, query)
    assert len(pairs) == 10 and all(user < 4 for user, _ in pairs)
