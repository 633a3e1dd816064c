"""Compares a blend with its members, trained separately."""

import json
import math
from collections import Counter

import pytest

import cfsql

pytestmark = pytest.mark.slow


def train_model(con, algorithm, name=None, **options):
    return cfsql.train(
        con, "stars", name or algorithm, items="films", algorithm=algorithm, shortlist=0, **options
    )


def test_blend_score_is_weighted_sum_of_log_member_scores(con):
    weights = {"als": 0.5, "content": 0.3, "popular": 0.2}
    blend = train_model(con, "hybrid", blend="als=5, content=3, popular=2")
    members = {name: train_model(con, name) for name in weights}
    scales = dict(zip(weights, blend.manifest.learned["scales"], strict=True))
    expected = Counter()
    for name, member in members.items():
        rows = member.recommend(1, seen="include").filter(f"method = '{name}'")
        rows = rows.filter("score > 0") if name == "popular" else rows
        for item, score in rows.select("item_id, score").fetchall():
            expected[item] += weights[name] * math.log1p(max(score, 0) / scales[name])
    actual = blend.recommend(1, seen="include").filter("method = 'hybrid'")
    assert dict(actual.select("item_id, score").fetchall()) == pytest.approx(expected, abs=1e-5)
    ratings = [weight * members[name].predict(1, 2) for name, weight in weights.items()]
    assert blend.predict(1, 2) == pytest.approx(sum(ratings), abs=1e-5)


def test_default_blend_ranks_unrated_items_by_content(con):
    model = train_model(con, "hybrid")
    for user, liked in ((1, 4), (7, 8)):
        top_item = model.recommend(user, 1, among=[4, 8])
        assert top_item.select("item_id, method").fetchall() == [(liked, "hybrid")]


def test_default_blend_omits_content_without_items(con):
    model = cfsql.train(con, "stars", "m", algorithm="hybrid")
    assert "content" not in json.loads(model.info()["options"])["blend"]
    assert model.recommend(1, 1).select("item_id, method").fetchall() == [(2, "hybrid")]


def test_member_options_apply_and_persist_through_update_and_forget(con):
    options = {"factors": 3, "neighbors": 2, "regularization": 4, "ease.regularization": 9}
    model = train_model(con, "hybrid", blend="als,ease,item-knn", **options)
    original_options = json.loads(model.info()["options"])
    expected = {"als.factors": 3, "item-knn.neighbors": 2}
    assert (
        expected | {"als.regularization": 4, "ease.regularization": 9}
    ).items() <= original_options.items()
    cfsql.update(model, "SELECT 99 AS user_id, 1 AS item_id, 5 AS rating")
    assert model.recommend(99, 1).select("method").fetchall() == [("hybrid",)]
    cfsql.forget(model, [99])
    assert json.loads(model.info()["options"]) == original_options


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"blend": "als=1,contnet=1"}, "Did you mean content"),
        ({"blend": "als=much"}, "positive weight"),
        ({"blend": "als=-1,content=2"}, "positive weight"),
        ({"blend": "als=nan,content=2"}, "positive weight"),
        ({"blend": "als=0"}, "positive weight"),
        ({"blend": "als=1,als=2"}, "once"),
        ({"blend": "hybrid=1"}, "itself"),
        ({"blend": "auto,content"}, "itself"),
        ({"blend": "content,popular", "factors": 4}, "factors="),
        ({"neighbors": 4}, "Name it in blend="),
    ],
)
def test_invalid_blend_is_rejected(con, options, message):
    with pytest.raises(cfsql.CfsqlError, match=message):
        train_model(con, "hybrid", **options)


@pytest.mark.slow
def test_hybrid_without_scales_lists_unpopular_items_for_many_users(con, monkeypatch):
    """A hybrid that was migrated from format 1 has no scales."""
    monkeypatch.setattr("cfsql.algorithms.hybrid.Hybrid._fit_scales", lambda self, build: self)
    rows = "SELECT range // 2 AS user_id, range % 4 AS item_id FROM range(40)"
    options = {"blend": "item-knn=1,user-knn=1", "shortlist": 0}
    items = "SELECT range AS item_id FROM range(200)"
    model = cfsql.train(con, rows, "sparse", algorithm="hybrid", items=items, **options)
    lists = model.recommend_for([3], 3, among=[150, 151, 152])
    assert [row[1] for row in lists.fetchall()] == [150, 151, 152]
