"""A reference implementation of kNN, on a dense matrix in which NaN is a missing rating."""

from itertools import product

import numpy as np
import pyarrow

CLASSIC = {"similarity": "cosine", "center": "mean", "shrinkage": 0, "min_overlap": 1}


def make_matrix(user_count=18, item_count=14, seed=0):
    random = np.random.default_rng(seed)
    matrix = random.uniform(1, 5, (user_count, item_count))
    return np.where(random.random(matrix.shape) < 0.55, matrix, np.nan)


def convert_to_table(matrix):
    user, item = np.nonzero(~np.isnan(matrix))
    return pyarrow.table({"user_id": user, "item_id": item, "rating": matrix[user, item]})


def transpose_for(matrix, role):
    """Convert a matrix of users by items to one of subjects by features, or the reverse."""
    return matrix if role == "user" else matrix.T


def compute_centers(matrix, role, center):
    """Return the center of each cell, as subjects by features."""
    rows = transpose_for(matrix, role)
    if center == "none":
        return np.zeros_like(rows)
    if center == "mean":
        return np.zeros_like(rows) + np.nanmean(rows, 1, keepdims=True)
    is_rated, mean = ~np.isnan(matrix), np.nanmean(matrix)
    item_biases = np.nansum(matrix - mean, 0) / (is_rated.sum(0) + 5)
    user_biases = np.nansum(matrix - mean - item_biases, 1) / (is_rated.sum(1) + 5)
    return transpose_for(mean + user_biases[:, None] + item_biases, role)


def compute_weights(matrix):
    low, high = np.nanmin(matrix), np.nanmax(matrix)
    origin = max(low + (high - low) / 4, np.nanmean(matrix) - 1.5 * np.nanstd(matrix))
    return np.nan_to_num(np.clip((matrix - origin) / (high - origin), 0, 1))


def compute_cosines(rows):
    with np.errstate(invalid="ignore"):
        unit = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    return unit @ unit.T


def compute_similarities(
    matrix, role, similarity, center, shrinkage, min_overlap, impute="zero", **_
):
    rows, centers = transpose_for(matrix, role), compute_centers(matrix, role, center)
    is_rated = ~np.isnan(rows)
    overlap = is_rated @ is_rated.T.astype(float)
    if similarity == "jaccard":
        result = overlap / (is_rated[:, None] | is_rated).sum(2)
    elif similarity == "likes":
        weights = transpose_for(compute_weights(matrix), role)
        result = compute_cosines(weights / is_rated.sum(0) ** 0.25)
    elif similarity == "cosine":
        axis = 1 if impute == f"{role}-mean" else 0
        fill = centers if impute == "zero" else np.nanmean(rows, axis, keepdims=True)
        result = compute_cosines(np.where(is_rated, rows, fill) - centers)
    else:
        result = np.full(overlap.shape, np.nan)
        for a, b in zip(*np.nonzero(overlap > 1), strict=True):
            result[a, b] = np.corrcoef((rows - centers)[[a, b]][:, is_rated[a] & is_rated[b]])[0, 1]
    result[overlap < min_overlap] = np.nan
    np.fill_diagonal(result, np.nan)
    return (result * overlap / np.maximum(overlap + shrinkage, 1)).round(9)


def select_top_k(row, k, keys=None):
    """Set all but the `k` greatest values, or lowest `keys`, to NaN. Ties go to the lower index."""
    indexes = np.argsort(-row if keys is None else keys + 0 * row, kind="stable")[:k]
    return np.where(np.isin(np.arange(len(row)), indexes), row, np.nan)


def compute_predictions(matrix, role, similarities, center, neighbors=None, pull=0, keys=None):
    """Return users by items, NaN without a neighbor. `similarities` is NaN for a non-neighbor."""
    rows, centers = transpose_for(matrix, role), compute_centers(matrix, role, center)
    result = np.full(rows.shape, np.nan)
    for s, f in product(*map(range, rows.shape)):
        raters = similarities[s] + 0 * rows[:, f]
        weights = select_top_k(raters, neighbors, None if keys is None else keys[s])
        if total := np.nansum(abs(weights)):
            weighted_sum = np.nansum(weights * (rows - centers)[:, f])
            result[s, f] = centers[s, f] + weighted_sum / (total + pull)
    return transpose_for(result, role)


def fetch_similarities(model, size):
    result = np.full((size, size), np.nan)
    for subject, neighbor, _, similarity in model.view("neighbors").fetchall():
        result[subject, neighbor] = similarity
    return result


def fetch_predictions(model, matrix):
    """Return the model's rating of every cell, or NaN where it used the baseline."""
    pairs = convert_to_table(np.zeros_like(matrix)).drop_columns("rating")
    rows = model.predict_for(pairs).to_dicts()
    values = [np.nan if row["method"] == "baseline" else row["predicted"] for row in rows]
    return np.reshape(values, matrix.shape)
