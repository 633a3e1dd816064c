"""Accuracy on MovieLens 100K's split u1. tests/evaluation checks the textbook preset there."""

import pytest

import cfsql

pytestmark = pytest.mark.slow


@pytest.fixture
def evaluate_knn(train, real_data):
    def train_and_evaluate(role, k=0, **options):
        model = train(real_data / "ml-100k" / "u1.base", role, **options)
        result = cfsql.evaluate(model, real_data / "ml-100k" / "u1.test", liked=4, k=k)
        return next(row for row in result.summary.to_dicts() if row["algorithm"] == f"{role}-knn")

    return train_and_evaluate


def test_pearson_matches_surprise(evaluate_knn, role):
    result = evaluate_knn(
        role, similarity="pearson", center="mean", neighbors=40, shrinkage=0, min_overlap=1
    )
    assert result["rmse"] == pytest.approx({"user": 0.9648, "item": 0.9525}[role], abs=0.002)


def test_default_options_reach_rmse_and_ndcg_targets(evaluate_knn, role):
    result = evaluate_knn(role, k=10)
    assert result["rmse"] <= 0.935
    assert result["ndcg"] >= 0.42
