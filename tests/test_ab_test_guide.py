"""Runs the SQL of docs/guides/ab-test.md on simulated experiments whose lift is known."""

import hashlib
import json
import re
import subprocess

import duckdb
import numpy as np
import pyarrow
import pytest
from pytest import approx

from tests.support import ROOT

GUIDE = (ROOT / "docs/guides/ab-test.md").read_text("utf-8")
USER_COUNT, SIMULATION_COUNT = 2000, 200
PAYMENT_RATE, MEAN_AMOUNT = 0.5, 10  # in the control arm's 28 days; 61% of its users pay nothing
START, DAY = np.datetime64("2025-12-01", "s"), np.timedelta64(86_400, "s")


def extract_definition(name):
    (statement,) = re.findall(rf"^CREATE (?:MACRO|VIEW) {name}\b.*?;", GUIDE, re.M | re.S)
    return statement


def compute_arms(experiment):
    digests = (hashlib.md5(f"{experiment}:{user}".encode()) for user in range(USER_COUNT))
    buckets = np.array([int(digest.hexdigest()[:8], 16) % 100 for digest in digests])
    return np.where(buckets < 50, "treatment", "control")


def build_assignment_query(experiment):
    return (
        f"SELECT assign_arm('{experiment}', range) AS arm FROM range({USER_COUNT}) ORDER BY range"
    )


def simulate_experiment(con, arms, lift, seed):
    """Register `impressions` and `rentals`, and return each user's revenue in their 28 days."""
    random, users = np.random.default_rng(seed), np.arange(USER_COUNT)
    entered_at = START + DAY * random.integers(0, 14, USER_COUNT)
    rates = PAYMENT_RATE * np.where(arms == "treatment", 1 + lift, 1)
    payers = np.repeat(users, random.poisson(rates))
    amounts = random.exponential(MEAN_AMOUNT, len(payers))
    paid_at = entered_at[payers] + DAY * random.integers(0, 28, len(payers))
    rentals = [
        (payers, amounts, paid_at),
        # These must not count: just before and after the 28 days, and by users without an impression.
        (users, np.full(USER_COUNT, 99.0), entered_at + DAY * random.choice([-1, 28], USER_COUNT)),
        (payers + USER_COUNT, amounts, paid_at),
    ]
    shown = np.repeat(users, random.integers(1, 4, USER_COUNT))
    impressions = [
        (np.full(USER_COUNT, "home-page"), arms, users, entered_at),
        (np.full(len(shown), "home-page"), arms[shown], shown, entered_at[shown] + 3 * DAY),
        (np.full(USER_COUNT, "earlier"), arms[::-1], users, entered_at - 9 * DAY),
    ]
    for name, columns, parts in (
        ("rentals", ["user_id", "amount", "paid_at"], rentals),
        ("impressions", ["experiment", "arm", "user_id", "shown_at"], impressions),
    ):
        arrays = [np.concatenate(column) for column in zip(*parts, strict=True)]
        con.register(name, pyarrow.table(arrays, names=columns))
    return np.bincount(payers, amounts, USER_COUNT)


def test_assignment_matches_hashlib_and_is_independent_between_experiments():
    con = duckdb.connect()
    con.execute(extract_definition("assign_arm"))
    first, second = (con.sql(build_assignment_query(name)).fetchnumpy()["arm"] for name in "ab")

    assert list(first) == list(compute_arms("a"))
    assert np.mean(first == "treatment") == approx(0.5, abs=0.035)
    assert np.mean(first == second) == approx(0.5, abs=0.035)
    assert con.sql("SELECT assign_arm('a', NULL)").fetchall() == [(None,)]


@pytest.mark.slow
def test_assignment_is_the_same_in_the_oldest_duckdb(old_duckdb):
    script = extract_definition("assign_arm") + build_assignment_query("a")
    rows = json.loads(subprocess.check_output(old_duckdb, input=script, text=True))
    assert [row["arm"] for row in rows] == list(compute_arms("a"))


@pytest.mark.slow
@pytest.mark.parametrize(("lift", "detection_rate"), [(0, (0.01, 0.09)), (0.5, (0.95, 1))])
def test_estimate_matches_numpy_and_its_interval_covers_the_true_effect(lift, detection_rate):
    con, arms, effects = duckdb.connect(config={"threads": 1}), compute_arms("home-page"), []
    for seed in range(SIMULATION_COUNT):
        revenue = simulate_experiment(con, arms, lift, seed)
        control, treatment = revenue[arms == "control"], revenue[arms == "treatment"]
        errors = [each.std(ddof=1) / np.sqrt(len(each)) for each in (control, treatment)]
        if seed == 0:
            con.execute(extract_definition("arm_revenue") + extract_definition("treatment_effect"))
            rows = con.sql("SELECT users, mean, low, high FROM arm_revenue ORDER BY arm").fetchall()
            for row, each, error in zip(rows, (control, treatment), errors, strict=True):
                mean = each.mean()
                assert row == approx((len(each), mean, mean - 1.96 * error, mean + 1.96 * error))
        (effect,) = con.sql("FROM treatment_effect").to_dicts()
        difference, margin = treatment.mean() - control.mean(), 1.96 * np.hypot(*errors)
        assert effect == approx(
            {
                "difference": difference,
                "low": difference - margin,
                "high": difference + margin,
                "lift": treatment.mean() / control.mean() - 1,
                "imbalance": (len(treatment) - USER_COUNT / 2) / np.sqrt(USER_COUNT / 4),
            }
        )
        effects.append([effect["low"], effect["high"], effect["lift"]])

    # Each bound is about three standard errors over the simulations.
    low, high, estimated_lifts = np.transpose(effects)
    true_difference = lift * PAYMENT_RATE * MEAN_AMOUNT
    assert np.mean((low <= true_difference) & (true_difference <= high)) == approx(0.95, abs=0.045)
    assert estimated_lifts.mean() == approx(lift, abs=0.028)
    assert detection_rate[0] <= np.mean((low > 0) | (high < 0)) <= detection_rate[1]
