"""Trains the vectors by stochastic gradient descent, with the row-wise step sizes of Adagrad.

Each item has a unit vector y. One matrix M, shared by all items, gives transitions a direction.

    query    = Σ weight(j) / (steps from j to the target) · y(j) M, over the events j before it
    logit(i) = LOGIT_SCALE · cos(query, y(i)) + ln q(i)
    loss     = -weight(target) · ln softmax(logit)(target)

The softmax is estimated from negatives that are drawn from the distribution q, so ln q cancels.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from cfsql.algorithms.factors.solver import Floats, Indexes
from cfsql.db.progress import track_progress

LOGIT_SCALE = 10.0  # a higher one overfits sparse data, and a lower one underfits large catalogs
_BATCH_SIZE, _NEGATIVE_COUNT = 1024, 256  # a batch shares its negatives, which makes them cheap
_WINDOW = 24  # the most events in a query; earlier ones would have little weight
_VECTOR_LEARNING_RATE, _MATRIX_LEARNING_RATE = 0.045, 0.02
_MIN_NORM = 1e-3  # so that a vector of zeros stays one


@dataclass(frozen=True)
class Events:
    """Events in order of user and then of time. `items` are rows of the matrix of vectors."""

    users: np.ndarray
    items: Indexes
    weights: Floats
    steps_back: Indexes
    is_target: np.ndarray


class Examples:
    """Each target event that has an earlier step, with the window of events before its step."""

    def __init__(self, events: Events) -> None:
        is_user_start = np.diff(events.users, prepend=-1) != 0
        is_step_start = is_user_start | (np.diff(events.steps_back, prepend=-1) != 0)
        indexes = np.arange(len(events.users), dtype=np.int32)
        self.events, self.window_ends = events, np.maximum.accumulate(indexes * is_step_start)
        earlier_counts = self.window_ends - np.maximum.accumulate(indexes * is_user_start)
        self.window_sizes = np.minimum(earlier_counts, _WINDOW)
        # The events of a basket share one query, so it counts as the square root of its size.
        basket_sizes = np.bincount(self.window_ends)[self.window_ends]
        self.rates = (events.is_target & (earlier_counts > 0)) / np.sqrt(basket_sizes)

    def draw_targets(
        self, epoch_count: int, max_count: int, random: np.random.Generator
    ) -> Indexes:
        """Return indexes of events in random order, each about `epoch_count` times its rate."""
        expected = self.rates * min(epoch_count, max_count / max(self.rates.sum(), 1))
        counts = (expected + random.random(len(expected))).astype(np.int32)
        return random.permutation(np.arange(len(counts), dtype=np.int32).repeat(counts))

    def build_windows(self, targets: Indexes) -> tuple[Floats, Indexes, np.ndarray]:
        """Return the data, indices and indptr of the CSR matrix of `targets` by earlier items."""
        events, sizes = self.events, self.window_sizes[targets]
        offsets = np.append(0, np.cumsum(sizes))
        earlier = (self.window_ends[targets] - offsets[1:]).repeat(sizes) + np.arange(offsets[-1])
        distances = events.steps_back[earlier] - events.steps_back[targets].repeat(sizes)
        weights = events.weights[earlier] / distances.astype(np.float32)
        return weights, events.items[earlier], offsets


@dataclass(frozen=True)
class Parameters:
    """The vectors and the matrix, with Adagrad's sums of squared gradients. All change in place."""

    vectors: Floats
    matrix: Floats
    vector_squares: Floats  # one for each row
    matrix_squares: Floats  # one element; infinity holds the matrix fixed


def run_descent(
    parameters: Parameters,
    examples: Examples,
    targets: Indexes,
    negative_rates: np.ndarray,
    random: np.random.Generator,
) -> None:
    """Take a step for each batch of `targets`. q is proportional to `negative_rates`."""
    events, cumulative = examples.events, np.cumsum(negative_rates)
    for start in track_progress(range(0, len(targets), _BATCH_SIZE), "Fitting sequence vectors"):
        batch = targets[start : start + _BATCH_SIZE]
        negatives = np.searchsorted(cumulative, random.random(_NEGATIVE_COUNT) * cumulative[-1])
        weights, earlier, offsets = examples.build_windows(batch)
        rows, columns = _renumber(np.concatenate([earlier, events.items[batch], negatives]))
        windows = csr_array((weights, columns[: len(earlier)], offsets), (len(batch), len(rows)))
        vectors = parameters.vectors[rows]
        by_vector, by_matrix = compute_gradients(
            vectors, parameters.matrix, windows, columns[len(earlier) :], events.weights[batch]
        )
        by_vector -= vectors * np.vecdot(by_vector, vectors)[:, None]  # tangent to the unit sphere
        parameters.vector_squares[rows] += np.vecdot(by_vector, by_vector) / vectors.shape[1]
        by_vector *= _VECTOR_LEARNING_RATE / np.sqrt(parameters.vector_squares[rows, None])
        vectors -= by_vector
        parameters.vectors[rows] = normalize_rows(vectors)
        parameters.matrix_squares[:] += np.square(by_matrix).mean()
        parameters.matrix[:] -= (
            _MATRIX_LEARNING_RATE / np.sqrt(parameters.matrix_squares) * by_matrix
        )


def compute_gradients(
    vectors: Floats, matrix: Floats, windows: Any, candidates: Indexes, weights: Floats
) -> tuple[Floats, Floats]:
    """Return the gradients of one batch's loss by `vectors` and by `matrix`.

    `candidates` has the row in `vectors` of each target, and then of each negative.
    """
    sums = windows @ vectors
    queries = sums @ matrix
    norms = _compute_norms(queries)
    queries *= LOGIT_SCALE / norms
    positives, negatives = np.split(vectors[candidates], [len(weights)])
    positive_odds = np.exp(np.vecdot(queries, positives))[:, None] * len(negatives)
    negative_odds = queries @ negatives.T
    np.exp(negative_odds, out=negative_odds)
    # The gradient by a negative's logit is its odds times `factors`.
    factors = weights[:, None] / (positive_odds + negative_odds.sum(axis=1, keepdims=True))
    by_positive_logit = positive_odds * factors - weights[:, None]
    by_candidate = np.vstack([by_positive_logit * queries, negative_odds.T @ (queries * factors)])
    by_query = negative_odds @ negatives * factors + by_positive_logit * positives
    by_query -= queries * (np.vecdot(by_query, queries)[:, None] / LOGIT_SCALE**2)
    by_query *= LOGIT_SCALE / norms
    count = len(candidates)
    selection = (np.ones(count, vectors.dtype), candidates, np.arange(count + 1))
    by_vector = csr_array(selection, (count, len(vectors))).T @ by_candidate
    by_vector += windows.T @ (by_query @ matrix.T)
    return by_vector, sums.T @ by_query


def normalize_rows(vectors: Floats) -> Floats:
    return vectors / _compute_norms(vectors)


def _compute_norms(vectors: Floats) -> Floats:
    return np.maximum(np.sqrt(np.vecdot(vectors, vectors)), _MIN_NORM)[:, None]


def _renumber(items: np.ndarray) -> tuple[np.ndarray, Indexes]:
    """Return `np.unique(items, return_inverse=True)`, without its sort."""
    numbers = np.zeros(items.max() + 1, np.int32)
    numbers[items] = 1
    distinct = np.flatnonzero(numbers)
    numbers[distinct] = np.arange(len(distinct))
    return distinct, numbers[items]
