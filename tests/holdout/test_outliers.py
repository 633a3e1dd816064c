"""No single user moves a log's period or a holdout's cutoff."""

from datetime import datetime, timedelta

import numpy as np
import pyarrow
import pytest

from cfsql.holdout import Splitter, choose_holdout
from cfsql.holdout.outliers import count_dominant_users, find_period

START = datetime(2025, 1, 1)
BOT = -1


def generate_events(user_count, row_count, seed=0):
    """Return (user, day) rows that are uniform over the users and over 20 days."""
    rng = np.random.default_rng(seed)
    users, days = rng.integers(user_count, size=row_count), rng.uniform(0, 20, row_count)
    return list(zip(users.tolist(), days.round(3).tolist(), strict=True))


def load_events(workspace, events):
    """Create the table `pairs`, in which each event has an item of its own."""
    users, days = zip(*events, strict=True)
    times = [START + timedelta(days=day) for day in days]
    columns = {"user_id": users, "item_id": range(len(users)), "events": [1] * len(users)}
    workspace.drop_tables("pairs")
    table = pyarrow.table(columns | {"first_at": times, "last_at": times})
    workspace.con.from_arrow(table).create("pairs")
    return Splitter(workspace, "pairs", time_column="last_at")


def parse_day(text):
    return round((datetime.fromisoformat(text) - START) / timedelta(days=1), 3)


def find_period_days(workspace, events):
    load_events(workspace, events)
    return tuple(map(parse_day, find_period(workspace, "pairs")))


@pytest.mark.parametrize(("user_count", "row_count"), [(3, 60), (10, 60), (50, 500), (900, 5000)])
def test_period_ignores_one_users_rows_far_from_the_rest(workspace, user_count, row_count):
    events = generate_events(user_count, row_count)
    days = [day for _, day in events]
    expected = min(days), max(days)
    assert find_period_days(workspace, events) == expected
    for outlier_days in ([60], [-400], range(21, 90), [-50, 35]):
        outliers = [(BOT, day) for day in outlier_days]
        assert find_period_days(workspace, events + outliers) == expected


def test_period_ignores_a_misdated_row_of_a_regular_user(workspace):
    events = generate_events(50, 500)
    expected = max(day for user, day in events if user != 7)
    assert find_period_days(workspace, [*events, (7, 60)])[1] == expected


def test_period_includes_a_slow_start(workspace):
    events = [*generate_events(900, 5000), (-1, -1.5), (-2, -400)]
    assert find_period_days(workspace, events)[0] == -1.5


def test_period_allows_more_outliers_in_a_larger_log(workspace):
    outliers = [(-1, 40), (-2, 41), (-3, 70)]
    assert find_period_days(workspace, generate_events(900, 5000) + outliers)[1] <= 20
    assert find_period_days(workspace, generate_events(50, 500) + outliers[:2])[1] == 41


@pytest.mark.parametrize(
    "events",
    [
        [(1, 0), (2, 0), (3, 30)],
        [(1, day) for day in range(30)] + [(2, 300)],
        [(user, 30 * user) for user in range(12) for _ in range(6)],
        [(user, day) for user in range(5) for day in range(10)] + [(0, 10)],
    ],
    ids=["three rows", "two users", "monthly baskets", "one more day"],
)
def test_period_of_a_small_log_includes_every_user(workspace, events):
    assert find_period_days(workspace, events) == (0, max(day for _, day in events))


@pytest.mark.parametrize(
    ("row_counts", "expected"),
    [
        ([500, 20, 10], 1),
        ([500, 400, 20, 10], 2),
        ([500, 400, 20], 0),
        ([60, 20, 10], 0),
        ([40, 2, 1], 0),
    ],
    ids=["one", "two", "a majority", "three times the next", "a small fraction"],
)
def test_count_dominant_users(row_counts, expected):
    assert count_dominant_users(row_counts, 1000) == expected


@pytest.mark.parametrize(("user_count", "row_count"), [(10, 200), (300, 3000)])
@pytest.mark.parametrize(("first_day", "last_day"), [(20, 21), (-1, 0), (0, 20), (17, 18)], ids=str)
def test_cutoff_is_that_of_the_log_without_a_dominant_user(
    workspace, user_count, row_count, first_day, last_day
):
    events = generate_events(user_count, row_count)
    expected = sorted(day for _, day in events)[-row_count // 10]
    assert parse_day(choose_holdout(load_events(workspace, events)).cutoff) == expected
    for bot_row_count in (row_count // 2, 5 * row_count):
        burst = [(BOT, day) for day in np.linspace(first_day, last_day, bot_row_count)]
        holdout = choose_holdout(load_events(workspace, events + burst))
        holdout.create_table("parts")
        held_out = workspace.con.sql("SELECT user_id FROM parts WHERE fold = 1").fetchall()
        assert parse_day(holdout.cutoff) == expected
        assert sorted(held_out) == sorted((user,) for user, day in events if day >= expected)


def test_random_holdout_does_not_validate_on_a_dominant_user(workspace):
    events = [(user, 0) for user, _ in generate_events(50, 1000)] + [(BOT, 0)] * 1000
    choose_holdout(load_events(workspace, events)).create_table("parts")
    folds = workspace.con.sql(f"SELECT DISTINCT user_id = {BOT}, fold FROM parts").fetchall()
    assert sorted(folds) == [(False, 0), (False, 1), (True, -1), (True, 0)]


@pytest.mark.parametrize("day", [-5, 5])
def test_one_row_with_another_time_does_not_make_the_split_temporal(workspace, day):
    events = [(user, 0) for user, _ in generate_events(50, 1000)]
    assert choose_holdout(load_events(workspace, [*events, (7, day)])).split_type == "random"
