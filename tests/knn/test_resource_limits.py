"""Chunks and batches do not change results, and hubs have a bounded cost."""

import logging

import numpy as np
import pyarrow
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cfsql
from cfsql.algorithms import knn
from cfsql.algorithms.knn import training
from tests.knn import dense

pytestmark = pytest.mark.slow

MATRIX = dense.make_matrix(35, 30, seed=1)


def make_hub_ratings(user_count):
    """Every user has item 1. Users 2k and 2k + 1 also share an item that no other user has."""
    user = np.arange(user_count)
    return pyarrow.table(
        {"user_id": [*user, *user], "item_id": [1] * user_count + [*user // 2 + 2]}
    )


@pytest.mark.parametrize(("role", "max_cached_pairs"), [("user", 200), ("item", 10**6)])
def test_chunks_and_batches_do_not_change_results(train, role, monkeypatch, max_cached_pairs):
    def compute_results():
        model = train(dense.convert_to_table(MATRIX), role, neighbors=3)
        return dense.fetch_similarities(model, max(MATRIX.shape)), dense.fetch_predictions(
            model, MATRIX
        )

    neighbors, predicted = compute_results()
    monkeypatch.setattr(training, "CHUNK_PAIRS", 100)
    monkeypatch.setattr(training, "compute_max_cached_pairs", lambda context: max_cached_pairs)
    monkeypatch.setattr(knn, "MIN_BATCH_SIZE", 550)
    chunked = compute_results()
    assert_array_equal(chunked[0], neighbors)
    assert_allclose(chunked[1], predicted, atol=1e-9)


def test_hub_is_split_into_seeded_buckets(train):
    def find_compared_pairs(seed):
        options = {"neighborhood": "all", "min_overlap": 1, "hub_size": 20, "seed": seed}
        return np.isfinite(
            dense.fetch_similarities(train(make_hub_ratings(200), feedback=None, **options), 200)
        )

    is_compared = find_compared_pairs(0)
    assert 15 < is_compared.sum(1).mean() < 25
    assert_array_equal(is_compared, is_compared.T)
    assert is_compared[np.arange(200), np.arange(200) ^ 1].all()  # small features are not split
    assert (find_compared_pairs(1) != is_compared).any()


def test_hub_of_100_000_users_trains_in_bounded_memory(train, monkeypatch, caplog):
    monkeypatch.setattr(training, "MAX_PAIRS_PER_RATING", 20)  # a lower limit makes the test faster
    with caplog.at_level(logging.INFO, "cfsql"):
        model = train(make_hub_ratings(100_000), feedback=None, memory_limit="400MB")
    assert "10,000,200,000 pairs" in caplog.text
    assert "hub_size=" in caplog.text
    assert len(model.recommend(1)) == 10


def test_neighborhood_too_large_to_store_is_rejected(train):
    with pytest.raises(cfsql.CfsqlError, match="candidates="):
        train(
            make_hub_ratings(100_000).append_column("rating", [np.arange(200_000) % 5]),
            preset="textbook",
        )


def test_items_below_min_overlap_have_no_neighbors(train):
    single_user_ratings = pyarrow.table({"user_id": [1] * 50, "item_id": range(50)})
    model = train(single_user_ratings, "item", feedback=None)
    assert model.view("neighbors").fetchall() == []
    assert (
        len(train(single_user_ratings, "item", feedback=None, min_overlap=1).view("neighbors"))
        == 50 * 49
    )
