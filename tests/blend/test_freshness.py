"""Publication times: the popularity of new items, and the weight that `auto` learns for them."""

import json
from datetime import datetime, timedelta
from functools import cache

import duckdb
import numpy as np
import pyarrow
import pytest

import cfsql
from tests.support import fetch_column

START, DAY_COUNT, DAILY_ARTICLES, DAILY_READS = datetime(2025, 1, 1), 40, 4, 150
TODAY = list(range(DAY_COUNT * DAILY_ARTICLES, (DAY_COUNT + 1) * DAILY_ARTICLES))
UNREAD = list(range(1000, 1100))
ALS_OPTIONS = {"factors": 8, "regularization": 5, "alpha": 1, "iterations": 4}


@cache
def simulate_reads(*, prefers_new=True):
    """Return reads of each day's articles: half on that day, or else only of the first days'."""
    random, days = np.random.default_rng(0), np.arange(DAY_COUNT).repeat(DAILY_READS)
    published = np.maximum(days + 1 - random.geometric(0.5, len(days)), 0)
    if not prefers_new:
        published = random.integers(10, size=len(days))
    rows = {
        (int(random.integers(500)), int(day * DAILY_ARTICLES + random.integers(DAILY_ARTICLES))): (
            START + timedelta(days=int(read_day), minutes=int(random.integers(1, 1440)))
        )
        for day, read_day in zip(published, days, strict=True)
    }
    return [
        {"user_id": user, "item_id": item, "timestamp": time} for (user, item), time in rows.items()
    ]


def make_articles(times):
    return pyarrow.table({"item_id": list(times), "published_at": list(times.values())})


PUBLISHED = {item: START + timedelta(days=item // DAILY_ARTICLES) for item in range(TODAY[-1] + 1)}
PUBLISHED |= dict.fromkeys(UNREAD, START - timedelta(days=30))


def train(times=PUBLISHED, reads=None, algorithm="popular", **options):
    source, items = pyarrow.Table.from_pylist(reads or simulate_reads()), make_articles(times)
    return cfsql.train(
        duckdb.connect(), source, "m", items=items, algorithm=algorithm, threads=1, **options
    )


def fetch_popularity(model):
    return dict(model.con.sql("SELECT item_id, popularity FROM m.items").fetchall())


def test_added_popularity_follows_formula():
    base, actual = (fetch_popularity(train(item_time_col=each)) for each in ("none", None))
    reads, day = simulate_reads(), timedelta(days=1)
    launches = {
        item: time for item, time in PUBLISHED.items() if time > START + day and item < TODAY[0]
    }

    def count_reads(start, end=datetime.max, item=None):
        return sum(
            start <= row["timestamp"] < end and item in (None, row["item_id"]) for row in reads
        )

    user_count = 1 + sum(count_reads(time, time + day, item) for item, time in launches.items())
    share = user_count / (
        len(PUBLISHED) + sum(count_reads(time, time + day) for time in launches.values())
    )
    for item in (TODAY[0], TODAY[0] - 1, 3, UNREAD[0]):
        expected = sum(base.values()) * share * 0.5 ** (share * count_reads(PUBLISHED[item]))
        assert actual[item] - base[item] == pytest.approx(expected, rel=0.01, abs=0.01)
    assert share == pytest.approx(0.5 / DAILY_ARTICLES, rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["popular", "item-knn", "sequence", "als", "auto"])
def test_anonymous_list_has_new_items_and_no_old_unread_ones(algorithm):
    model = train(algorithm=algorithm, **(ALS_OPTIONS if algorithm in ("als", "auto") else {}))
    listed = fetch_column(model.recommend(None, 100))
    assert set(TODAY) <= set(listed[:10]) and not set(UNREAD) & set(listed)
    assert not set(TODAY) & set(fetch_column(model.trending(100)))


def test_import_of_many_items_does_not_fill_list():
    imported = dict.fromkeys(range(2000, 2500), PUBLISHED[TODAY[0]])
    assert max(fetch_column(train(PUBLISHED | imported).recommend(None))) < TODAY[0]


def test_placeholder_time_and_republication_do_not_make_item_new():
    times = PUBLISHED | {UNREAD[0]: datetime(2999, 12, 31), 0: PUBLISHED[TODAY[0]]}
    expected, actual = fetch_popularity(train()), fetch_popularity(train(times))
    assert actual == pytest.approx(expected)


@pytest.mark.slow
def test_catalog_updates_give_popularity_of_training():
    expected = fetch_popularity(train())
    model = train({item: time for item, time in PUBLISHED.items() if item not in TODAY[1:]})
    for _ in range(2):
        cfsql.update(model, items=make_articles({item: PUBLISHED[item] for item in TODAY}))
        assert fetch_popularity(model) == pytest.approx(expected)


@pytest.mark.slow
def test_items_that_nobody_wanted_in_holdout_stay_out_of_lists():
    random = np.random.default_rng(1)
    users, items = np.arange(500).repeat(12), random.integers(40, size=6000)
    reads = pyarrow.table({"user_id": users, "item_id": 4 * items + users % 4})
    catalog = pyarrow.table(
        {"item_id": range(200), "topic": [f"topic {item % 4}" for item in range(200)]}
    )
    model = cfsql.train(duckdb.connect(), reads, "m", items=catalog, threads=1, **ALS_OPTIONS)
    assert max(fetch_column(model.recommend_for("m.users", 20))) < 160


@pytest.mark.slow
@pytest.mark.parametrize("prefers_new", [True, False])
def test_auto_lists_new_items_only_if_holdout_shows_demand(prefers_new):
    model = train(reads=simulate_reads(prefers_new=prefers_new), algorithm="auto", **ALS_OPTIONS)
    listed = fetch_column(model.recommend_for("m.users", DAILY_ARTICLES))
    assert np.isin(listed, TODAY).mean() == pytest.approx(float(prefers_new), abs=0.1)
    assert not np.isin(listed, UNREAD).any()
    assert (json.loads(model.info()["weights"])["ahead"]["freshness"] > 2) == prefers_new
