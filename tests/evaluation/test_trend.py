"""The half-life of the best-sellers is chosen on the training part."""

from unittest.mock import patch

import duckdb
import numpy as np
import pyarrow
import pytest

import cfsql
from cfsql.algorithms.auto import LearnedBlend
from cfsql.db.connection import RuntimeOptions
from cfsql.db.templates import ObjectNames
from cfsql.db.workspace import open_workspace
from cfsql.training.dataset import index_ratings
from cfsql.training.interactions import InteractionMetadata
from tests.evaluation.simulated_sales import make_sales
from tests.support import fetch_column, make_catalog


def find_popular_half_life(source):
    with open_workspace(RuntimeOptions(threads=1)) as workspace:
        events = workspace.con.from_arrow(source)
        events.select("*, 1e0 AS rating, NULL::BIGINT AS step, 0 AS position").create("events")
        view = workspace.create_view(
            "interactions", "training/ratings/interactions.sql#untyped", explicit=False
        )
        workspace.con.execute("ATTACH ':memory:' AS m")
        interactions = InteractionMetadata(view, "binary", {"user": "BIGINT", "item": "BIGINT"})
        build, _ = index_ratings(workspace, ObjectNames("m"), interactions, None)
    return build.statistics.popular_half_life


def test_planted_trend_gives_a_short_half_life():
    assert 0 < find_popular_half_life(make_sales(trending=True)) < 15


@pytest.mark.parametrize("seed", range(3))
def test_half_life_is_zero_without_a_trend(seed):
    assert find_popular_half_life(make_sales(trending=False, seed=seed)) == 0


def make_daily_sales(days, *, trending, daily_count=300):
    """Return purchases of 2,000 items. With a trend, each of 5 best-sellers lasts for three days."""
    random, sale_days = np.random.default_rng(days[0]), np.repeat(days, daily_count)
    items = (2000 * random.random(len(sale_days)) ** 4).astype(int)
    if trending:
        best_sellers = 1000 + sale_days // 3 * 5 + random.integers(5, size=len(items))
        items = np.where(random.random(len(items)) < 0.5, best_sellers, items)
    seconds = 86400 * sale_days + random.integers(86400, size=len(items))
    times = np.datetime64("2025-01-01", "s") + seconds.astype("timedelta64[s]")
    users = random.integers(100_000, size=len(items))
    return pyarrow.table({"user_id": users, "item_id": items, "timestamp": times})


def test_half_life_suits_the_next_day_and_not_the_next_weeks():
    assert (
        0 < find_popular_half_life(make_daily_sales(range(200), trending=True, daily_count=100)) < 2
    )


def test_long_history_does_not_prevent_short_half_life():
    earlier = make_daily_sales(range(0, 7000, 2), trending=False, daily_count=1)
    sales = pyarrow.concat_tables([earlier, make_daily_sales(range(7000, 7030), trending=True)])
    assert 0 < find_popular_half_life(sales) < 2


def test_sparse_log_without_a_trend_has_no_decay():
    assert find_popular_half_life(make_daily_sales(range(2000), trending=False, daily_count=3)) == 0


@pytest.mark.slow
def test_update_chooses_half_life_again():
    con = duckdb.connect()
    model = cfsql.train(con, make_daily_sales(range(60), trending=False), algorithm="popular")
    assert model.info()["popular_half_life"] is None
    cfsql.update(model, make_daily_sales(range(60, 72), trending=True))
    assert 0 < float(model.info()["popular_half_life"]) < 3
    assert set(fetch_column(model.recommend(None, 5))) == set(range(1115, 1120))


@pytest.mark.slow
def test_prior_of_auto_shifts_toward_popularity():
    sales, options = make_sales(trending=True), {"factors": 4, "regularization": 5, "shortlist": 0}
    model = cfsql.train(duckdb.connect(), sales, "m", threads=1, **options)
    blend = model.manifest.learned | {
        "priors": np.zeros_like(model.manifest.learned["priors"]).tolist()
    }
    with patch.object(LearnedBlend, "from_json", return_value=LearnedBlend.from_json(blend)):
        cfsql.update(model, items=make_catalog([1]))
    names = model.manifest.object_names
    priors, popularity, slow = np.array(
        model.con.sql(f"""
            SELECT any_value(priors[1]), any_value(popularity), sum(0.5 ^ (age / {blend["signals"]["half_lives"][2]}))
            FROM {names.get_internal_name("item_rows")}
            JOIN (
                SELECT item_idx, epoch(max(last_at) OVER () - last_at) / 86400 AS age
                FROM {names.get_internal_name("ratings")}
            ) USING (item_idx)
            GROUP BY item_idx
        """).fetchall()
    ).T
    fast_term, slow_term = (np.log1p(each / np.sort(each)[-30]) for each in (popularity, slow))
    weight = model.manifest.statistics.rating_count / 200 / 100  # of its pairs in each of 200 days
    assert priors == pytest.approx(weight * (0.8 * fast_term - 0.4 * slow_term), abs=0.006)
    assert priors.max() > 0.1


@pytest.mark.slow
def test_baseline_half_life_is_independent_of_the_models():
    evaluation = cfsql.compare(
        None, make_sales(trending=True), algorithm="popular", test_share=0.03, half_life=900
    )
    ndcg = dict(evaluation.summary.select("algorithm, ndcg").fetchall())
    assert list(ndcg) == ["popular, half-life 900", "popular", "recent-popular"]
    assert ndcg["recent-popular"] > 0.1 > 2 * ndcg["popular"]
