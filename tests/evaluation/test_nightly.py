"""A nightly split equals a replay through `train` and `update`, and never sees the scored day."""

import math
import random
from datetime import datetime, timedelta

import duckdb
import pyarrow
import pyarrow.csv
import pytest
from pytest import approx

import cfsql
from cfsql.evaluation.splits import SplitOptions

NIGHTLY = {"split": "nightly", "threads": 1}
EVENT_COLUMNS = ("user_id", "item_id", "timestamp")
# 30 users, each of whom has an event at 06:00 and one at 18:00 on each of 12 days.
TWICE_DAILY = [
    (user, day, day + time) for user in range(30) for day in range(12) for time in (0.25, 0.75)
]


@pytest.fixture
def split_nightly(workspace, make_table):
    """Return a function that returns the scored days' numbers, and the row count of each fold."""

    def split_rows(rows, **options):
        workspace.con.from_arrow(make_table(rows, EVENT_COLUMNS)).create_view("events")
        split = SplitOptions(split="nightly", **options).create_nightly_split(workspace, "events")
        starts = map(datetime.fromisoformat, split.day_starts)
        days = [(start - datetime(2025, 1, 1)) / timedelta(days=1) for start in starts]
        return days, dict(workspace.con.table(split.table).aggregate("fold, count(*)").fetchall())

    return split_rows


@pytest.mark.parametrize(
    ("options", "expected_days"),
    [
        ({}, [5, 6, 7, 8, 9, 10, 11]),
        ({"folds": 1}, [11]),
        ({"test_from": "2025-01-04"}, [3, 4, 5, 6, 7, 8, 9, 10, 11]),
        ({"test_from": "2025-01-04", "folds": 2}, [3, 4]),
        ({"test_from": "2025-01-10T21:00+09:00"}, [9.5, 10.5]),
    ],
)
def test_options_select_the_days(split_nightly, options, expected_days):
    days, sizes = split_nightly(TWICE_DAILY, **options)
    assert days == expected_days
    assert [sizes[fold + 1] for fold in range(len(days))] == [60] * len(days)
    assert sizes[0] == 60 * days[0]


def test_incomplete_empty_and_misdated_days_are_not_scored(split_nightly):
    rows = [row for row in TWICE_DAILY if row[1] != 9 and row[2] < 11.5]
    days, sizes = split_nightly([*rows, (0, 0, 300), (1, 0, None)], folds=3)
    assert days == [7, 8, 10]
    assert sizes == {0: 7 * 60 + 1, 1: 60, 2: 60, 3: 60, -1: 30 + 1}


def test_short_log_of_dates_scores_all_days_but_the_first(split_nightly):
    days, _ = split_nightly([(user, day, day) for user in range(30) for day in range(3)])
    assert days == [1, 2]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([(1, 1, 0), (2, 1, 0)], {}, "split='nightly' needs timestamps that differ"),
        (TWICE_DAILY[:2], {}, "needs two complete days with events, and the source has 1"),
        (TWICE_DAILY, {"folds": 12}, "11 days from 2025-01-02 to 2025-01-12 .*\n.*at most 11"),
        (TWICE_DAILY, {"test_from": "2025-01-01"}, "leaves no day to train on"),
        (TWICE_DAILY, {"test_from": "2025-01-13"}, "leaves no day to score"),
        (TWICE_DAILY, {"folds": 2, "test_share": 0.1}, "test_share= requires .*, not nightly"),
    ],
)
def test_invalid_nightly_split_is_rejected(split_nightly, rows, options, message):
    with pytest.raises(cfsql.CfsqlError, match=message):
        split_nightly(rows, **options)


def test_one_fold_requires_a_nightly_split():
    with pytest.raises(cfsql.CfsqlError, match="folds=1 leaves no rows to train on"):
        SplitOptions(folds=1)


def test_tune_and_evaluate_reject_a_nightly_split(tmp_path):
    with pytest.raises(cfsql.CfsqlError, match="tune does not support split='nightly'"):
        cfsql.tune(None, "log.csv", path=tmp_path / "model.duckdb", split="nightly")
    with pytest.raises(cfsql.CfsqlError, match="evaluate does not support split='nightly'"):
        cfsql.evaluate("model.duckdb", "log.csv", split="nightly")


def compute_ndcg(items, relevant):
    gains = [1 / math.log2(rank + 2) for rank in range(10)]
    dcg = sum(gain for gain, item in zip(gains, items, strict=False) if item in relevant)
    return dcg / sum(gains[: len(relevant)])


def fetch_user_scores(evaluation, label, column="ndcg"):
    rows = evaluation.users.filter(f"algorithm = '{label}' AND ndcg IS NOT NULL")
    return {row[:2]: row[2] for row in rows.select(f"fold, user_id, {column}").fetchall()}


@pytest.mark.slow
def test_replay_equals_train_and_update(make_table):
    """Each day brings 5 items and 3 users."""
    rng = random.Random(0)
    rows = [
        (user, rng.randrange(max(5 * day - 20, 0), 5 * day + 5), day)
        for day in range(10)
        for user in rng.choices(range(20 + 3 * day), k=40)
    ]
    items = [
        {
            "item_id": item,
            "genre": f"genre{item % 3}",
            "published_at": datetime(2025, 1, 1 + item // 5),
        }
        for item in range(60)
    ]
    options, con = {"algorithm": "auto", "factors": 4}, duckdb.connect(config={"threads": 1})
    expected, expected_popular, model = {}, {}, None
    for fold, day in enumerate((7, 8, 9), start=1):
        history, catalog = [row for row in rows if row[2] < day], items[: 5 * day + 5]
        batch = [row for row in history if not model or row[2] == day - 1]
        batch, catalog = make_table(batch, EVENT_COLUMNS), pyarrow.Table.from_pylist(catalog)
        if model:
            cfsql.update(model, batch, items=catalog, threads=1)
        else:
            model = cfsql.train(con, batch, items=catalog, threads=1, **options)
        seen = {row[:2] for row in history}
        new_pairs = {row[:2] for row in rows if row[2] == day} - seen
        popular = sorted(range(5 * day + 5), key=lambda item: -sum(i == item for _, i in seen))
        users = sorted({user for user, _ in new_pairs})
        lists = model.recommend_for(pyarrow.table({"user_id": users})).order("rank").fetchall()
        for user in users:
            relevant = {item for each, item in new_pairs if each == user}
            expected[fold, user] = compute_ndcg(
                [row[1] for row in lists if row[0] == user], relevant
            )
            unseen = [item for item in popular if (user, item) not in seen]
            expected_popular[fold, user] = compute_ndcg(unseen, relevant)

    source, catalog = make_table(rows, EVENT_COLUMNS), pyarrow.Table.from_pylist(items)
    evaluation = cfsql.compare(None, source, items=catalog, folds=3, **options, **NIGHTLY)
    assert fetch_user_scores(evaluation, "auto") == approx(expected)
    assert fetch_user_scores(evaluation, "popular") == approx(expected_popular)
    summary = evaluation.summary.to_dicts()[0]
    assert summary["ndcg"] == approx(sum(expected.values()) / len(expected))
    assert summary["users"] == len({user for _, user in expected}) < len(expected)


@pytest.mark.slow
def test_no_event_of_a_scored_day_reaches_its_model(make_table):
    """All users put each day's new item in their carts, and remove it on the next day."""
    rows = [(user, day, "add_to_cart", day) for user in range(5) for day in range(4)]
    rows += [(user, day - 1, "remove_from_cart", day) for user in range(5) for day in range(1, 4)]
    rows.append((9, 3, "add_to_cart", 3))
    source = make_table(rows, ("user_id", "item_id", "event", "timestamp"))
    evaluation = cfsql.compare(None, source, algorithm="popular", seen="include", **NIGHTLY)
    expected = {(fold, user): 1 for fold in (1, 2, 3) for user in range(5)} | {(3, 9): 0}
    assert fetch_user_scores(evaluation, "popular-model", "trained_on") == expected
    assert set(evaluation.users.select("hits").fetchall()) == {(0,)}


@pytest.mark.slow
def test_command_applies_rules_to_published_items(run_command, make_table, tmp_path):
    """On day 2, user 0 likes item 2, which is new. On day 3, nobody likes anything."""
    rows = [(user, item, 5 - item, item) for user in range(4) for item in range(2)]
    pyarrow.csv.write_csv(make_table([*rows, (0, 2, 5, 2), (1, 2, 1, 3)]), "log.csv")
    published = ("01 Jan 2025 00:00", "02 Jan 2025 00:00", "03 Jan 2025 23:59", "04 Jan 2025 00:00")
    lines = [f'{item},"Wed, {time}:00 GMT"' for item, time in enumerate(published)]
    (tmp_path / "items.csv").write_text("\n".join(["item_id,pubDate", *lines]))
    command = (
        "compare log.csv --items items.csv --split nightly --folds 2 --algorithm item-knn -k 2"
        " --promote 3 --promote-fraction 0.5 --where item_id>0 --report report.html --threads 1"
    )
    status, summary, stderr = run_command(*command.split())
    assert status == 0, stderr
    # Item 3 would come first in the list of day 2, if it had been published.
    assert [(row["algorithm"], float(row["ndcg"])) for row in summary[:2]] == [
        ("item-knn", 1),
        ("item-knn without rules", 1),
    ]
    assert "The model lacks" not in stderr
    method = "Held out 2 of 10 rows night by night, on 2 days from 2025-01-03 to 2025-01-04 (UTC)"
    assert method in stderr
    assert method in (tmp_path / "report.html").read_text()
