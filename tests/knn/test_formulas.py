"""Every similarity, centering and neighborhood, against dense NumPy."""

from itertools import cycle, product

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.knn import dense
from tests.knn.dense import CLASSIC

MATRIX = dense.make_matrix()
TABLE = dense.convert_to_table(MATRIX)
DEFAULTS = {"center": "baseline", "shrinkage": 10, "min_overlap": 2}


def apply_threshold(similarities, threshold=0):
    return np.where(similarities > threshold, similarities, np.nan)


def check_predictions(model, role, similarities, center, **options):
    expected = dense.compute_predictions(MATRIX, role, similarities, center, **options)
    assert np.isfinite(expected).mean() > 0.3
    if center == "mean":
        means = dense.transpose_for(dense.compute_centers(MATRIX, role, center), role)
        expected = np.where(np.isnan(expected), means, expected)
    expected = expected.clip(np.nanmin(MATRIX), np.nanmax(MATRIX))
    assert_allclose(dense.fetch_predictions(model, MATRIX), expected, atol=1e-6)


def check_neighbors(model, similarities):
    assert_allclose(dense.fetch_similarities(model, len(similarities)), similarities, atol=3e-9)


SIMILARITY_OPTIONS = [
    ("pearson", "zero"),
    ("jaccard", "zero"),
    ("cosine", "zero"),
    ("cosine", "user-mean"),
    ("cosine", "item-mean"),
]


# Roles alternate, which covers every pair of a measure, a centering and a role.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("similarity", "impute", "center", "role"),
    [
        (*measure, center, role)
        for (measure, center), role in zip(
            product(SIMILARITY_OPTIONS, ["none", "mean", "baseline"]), cycle(["user", "item"])
        )
    ],
)
def test_similarity_and_centering_match_reference(train, role, similarity, impute, center):
    options = CLASSIC | {"similarity": similarity, "impute": impute, "center": center}
    model = train(TABLE, role, neighborhood="all", **options)
    similarities = dense.compute_similarities(MATRIX, role, **options)
    check_neighbors(model, similarities)
    check_predictions(model, role, similarities, center)


@pytest.mark.slow
def test_top_neighbors_with_shrinkage_and_min_overlap_match_reference(train, role):
    options = CLASSIC | {"similarity": "pearson", "shrinkage": 7, "min_overlap": 4}
    model = train(TABLE, role, neighbors=2, **options)
    similarities = apply_threshold(dense.compute_similarities(MATRIX, role, **options))
    check_neighbors(model, np.array([dense.select_top_k(row, 2) for row in similarities]))
    check_predictions(model, role, similarities, "mean", neighbors=2)


@pytest.mark.slow
@pytest.mark.parametrize(("role", "threshold"), [("user", 0.2), ("item", -0.2)])
def test_threshold_neighborhood_matches_reference(train, role, threshold):
    model = train(TABLE, role, threshold=threshold, **CLASSIC)
    similarities = apply_threshold(dense.compute_similarities(MATRIX, role, **CLASSIC), threshold)
    check_neighbors(model, similarities)
    check_predictions(model, role, similarities, "mean")


@pytest.mark.slow
def test_candidates_limit_neighbors_of_predictions(train, role):
    model = train(TABLE, role, neighbors=2, candidates=3, **CLASSIC)
    similarities = apply_threshold(dense.compute_similarities(MATRIX, role, **CLASSIC))
    candidates = np.array([dense.select_top_k(row, 3) for row in similarities])
    check_predictions(model, role, candidates, "mean", neighbors=2)


def compute_draws(count, seed):
    prime = 2**31 - 1
    mixed = [((s + 1) * 1583458089 + seed * 784588716) % prime for s in range(count)]
    return np.array([(x * x + s) * 950706376 % prime for s, x in enumerate(mixed)])


@pytest.mark.slow
@pytest.mark.parametrize(("role", "seed"), [("user", 0), ("item", 2**32 - 1)])
def test_random_neighborhood_matches_reference(train, role, seed):
    model = train(TABLE, role, neighborhood="random", neighbors=2, seed=seed, **CLASSIC)
    similarities = apply_threshold(dense.compute_similarities(MATRIX, role, **CLASSIC))
    draws = compute_draws(len(similarities), seed)
    keys = np.outer(draws + 1, draws) % (2**31 - 1)
    neighbors = [
        dense.select_top_k(row, 2, key) for row, key in zip(similarities, keys, strict=True)
    ]
    check_neighbors(model, np.array(neighbors))
    check_predictions(model, role, similarities, "mean", neighbors=2, keys=keys)


@pytest.mark.slow
def test_cluster_neighborhood_matches_reference_kmeans(train, role):
    model = train(TABLE, role, clusters=2, seed=3, **CLASSIC)
    likes = dense.transpose_for(dense.compute_weights(MATRIX), role)
    likes /= np.isfinite(dense.transpose_for(MATRIX, role)).sum(0) ** 0.25
    likes /= np.linalg.norm(likes, axis=1, keepdims=True)
    sums = likes[np.argsort(compute_draws(len(likes), 3))[:2]]
    for _ in range(10):
        cluster = (likes @ sums.T / np.linalg.norm(sums, axis=1)).argmax(1)
        sums = np.array([likes[cluster == index].sum(0) for index in range(2)])
    similarities = apply_threshold(dense.compute_similarities(MATRIX, role, **CLASSIC))
    similarities[cluster[:, None] != cluster] = np.nan
    check_neighbors(model, similarities)
    check_predictions(model, role, similarities, "mean")


@pytest.mark.slow
def test_default_predictions_apply_pull(train, role):
    similarities = apply_threshold(dense.compute_similarities(MATRIX, role, "cosine", **DEFAULTS))
    check_predictions(train(TABLE, role), role, similarities, "baseline", pull=0.15)


@pytest.mark.slow
def test_lists_reasons_and_visitor_scores_match_reference(train, role):
    model = train(TABLE, role, neighbors=4)
    similarities = apply_threshold(dense.compute_similarities(MATRIX, role, "likes", **DEFAULTS))
    neighbors = np.nan_to_num([dense.select_top_k(row, 4) for row in similarities])
    likes = dense.compute_weights(MATRIX)
    scores = dense.transpose_for(neighbors @ dense.transpose_for(likes, role), role)

    actual = np.zeros_like(scores)
    for user, item, _, score, method in model.recommend_all(99, seen="include").fetchall():
        actual[user, item] = score if method != "popular" else 0
    assert_allclose(actual, scores, atol=1e-6)

    top_item = scores[0].argmax()
    weights = [row["weight"] for row in model.reasons(0, int(top_item), 99).to_dicts()]
    assert sum(weights) == pytest.approx(scores[0, top_item], abs=1e-6)

    # To user-knn, user 0 is then one more neighbor, who votes only for what the visitor has seen.
    rated = np.flatnonzero(np.isfinite(MATRIX[0]))
    if role == "user":
        scores[0] = np.nan_to_num(dense.select_top_k(similarities[0], 3)) @ likes
    visitor = model.recommend_given(rated.tolist(), MATRIX[0, rated].tolist(), n=3).fetchall()
    assert [method for *_, method in visitor] == [f"{role}-knn"] * 3
    for item, _, score, _ in visitor:
        assert score == pytest.approx(scores[0, item], abs=1e-6)
