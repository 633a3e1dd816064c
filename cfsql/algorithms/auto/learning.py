"""Learns the weights of one context, from requests and their relevant held-out items.

Each request is reduced to a few hundred candidates, with their features. L-BFGS then minimizes

    loss = mean over requests of -Σ_relevant target · ln softmax(score) + ridge · |w - initial w|²

The fewer the requests, the closer the ridge term holds the weights to their initial values.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.sparse import csr_array

from cfsql.algorithms.auto.signal_set import FEATURES, SignalSet
from cfsql.algorithms.blend import add_terms, compute_log_terms
from cfsql.algorithms.factors.top_k import compute_block_size, select_top_k
from cfsql.algorithms.products import FeatureProducts, Requests, fetch_arrays

VALIDATION_DEPTH = 10  # the length of the lists whose nDCG is reported
_NEW_CANDIDATE_COUNT, _SEEN_CANDIDATE_COUNT = 250, 100
_UNRATED_CANDIDATE_COUNT = 50  # more new ones, or too few would have the features of unrated items
_NOVELTY_WEIGHTS = (0.0, 2.0)  # the initial weights of having no ratings, and of freshness
_MIN_RELEVANT_COUNT = 100  # with fewer, the weights would follow noise
_RIDGE = 2.0  # for the whole sample, not for each request
_NEW_ITEM_RIDGES = (1, 0.25, 0.3)  # multiples of it, for feature weights, log scales and priors
_REPEAT_RIDGE = 0.25

# From parameters to the candidates' scores, and to a function that back-propagates the loss's
# gradient by those scores to its gradient by the parameters.
ScoreFunction = Callable[[np.ndarray], tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]]


@dataclass(frozen=True)
class ContextWeights:
    """The parameters of the blend in one context."""

    features: np.ndarray
    scales: np.ndarray  # as multiples of the base scales
    priors: np.ndarray  # for the item features of sql/algorithms/blend/priors.sql
    repeats: np.ndarray  # a row of `Repeats.weights`

    def select_features(self, mask: np.ndarray) -> Self:
        return replace(self, features=self.features[mask], scales=self.scales[mask])


def build_default_weights(signal_set: SignalSet) -> list[ContextWeights]:
    """Return each context's initial weights, which are final if the data is too small to learn."""
    by_context = np.array([FEATURES[name].default_weights for name in signal_set.features]).T
    decayed_count = len(signal_set.half_lives) - 1
    # For the user count without decay, then for that of each half-life.
    popularity = [-0.15, *[0.05] * decayed_count] if decayed_count else [0.02]
    step_decayed = mean_rating = age = curvature = vector_length = 0
    priors = np.array([*popularity, step_decayed, mean_rating, age, curvature, vector_length])
    if signal_set.has_unrated_features:
        priors = np.append(priors, _NOVELTY_WEIGHTS)
    repeats = {"factor": 1.0, "constant": 0, "frequency": 1, "events": 1, "recency": 0}
    repeats |= {"repeat_odds": 0, "log_users": 0, "history_size": 0}
    repeat_weights = np.array(list(repeats.values()))
    return [ContextWeights(row, np.ones(len(row)), priors, repeat_weights) for row in by_context]


@dataclass(frozen=True)
class Candidates:
    """Some items for each request. The last two axes of each array are requests and candidates."""

    columns: np.ndarray
    features: np.ndarray  # in units of the base scales
    priors: np.ndarray
    is_present: np.ndarray  # false in the padding
    is_relevant: np.ndarray

    def compute_scores(self, weights: ContextWeights) -> np.ndarray:
        scores = np.tensordot(weights.features.astype(np.float32), self._compute_logs(weights), 1)
        scores += np.tensordot(weights.priors.astype(np.float32), self.priors, 1)
        return np.where(self.is_present, scores, -np.inf)

    def compute_effects(self, weights: ContextWeights) -> np.ndarray:
        """Return the standard deviation of each feature's term among a request's candidates."""
        return weights.features * np.sqrt(self._compute_logs(weights).var(axis=2).mean(axis=1))

    def select_requests_with_hits(self) -> Candidates:
        """Return the requests that have a relevant candidate."""
        mask = self.is_relevant.any(axis=1)
        return Candidates(*(array.compress(mask, axis=-2) for array in vars(self).values()))

    def _compute_logs(self, weights: ContextWeights) -> np.ndarray:
        return compute_log_terms(self.features, weights.scales.astype(np.float32)[:, None, None])


@dataclass(frozen=True)
class TrainingExamples:
    """Requests, each with its top new items under the initial weights, and items of its history."""

    new: Candidates
    seen: Candidates
    habit_features: np.ndarray  # of `seen` (see sql/algorithms/repeats/features.sql)
    als_lists: np.ndarray  # the top new items by the first feature alone

    @property
    def is_sufficient(self) -> bool:
        return bool(self.new.is_relevant.sum() >= _MIN_RELEVANT_COUNT)


def build_examples(
    requests: Requests,
    features: FeatureProducts,
    base_scales: np.ndarray,
    item_features: np.ndarray,
    unrated_items: np.ndarray,
    initial: ContextWeights,
    mapper: Callable,
) -> TrainingExamples:
    """Select the candidates. `item_features` has a column for each item, NaN if it has no score."""
    compute_matrices, item_count = features.prepare_matrices(requests), item_features.shape[1]
    shape = (requests.count, item_count)
    numbers, items = fetch_arrays(requests.rows.select("request, unnest(relevant_items)"))
    relevant = csr_array((np.ones(len(numbers), bool), (numbers - 1, items)), shape)
    habit_index, habits = _read_habit_features(requests, shape, len(initial.repeats) - 1)
    # From a long history, the candidates are the items with the most events and the latest ones.
    priority = np.append(np.float32(-np.inf), habits[1:, 1] + habits[1:, 2])
    prior = np.nan_to_num(initial.priors @ item_features, nan=-np.inf).astype(np.float32)
    # An item without a score gets feature values below all others.
    item_features = np.nan_to_num(item_features, nan=-2).astype(np.float32)
    block_size = compute_block_size(item_count)

    def build_block(start: int) -> TrainingExamples:
        rows = slice(start, start + block_size)
        blocks = compute_matrices(rows)
        is_relevant, habit_rows = relevant[rows].toarray(), habit_index[rows].toarray()
        ones, is_seen = np.ones((len(habit_rows), 1), np.float32), habit_rows > 0
        scales = ones * initial.scales * base_scales
        total = add_terms(blocks, ones * initial.features, scales, ones * prior)
        dense = [b if isinstance(b, np.ndarray) else b.astype(np.float32).toarray() for b in blocks]

        def select_candidates(scores: np.ndarray, count: int) -> Candidates:
            columns, values = select_top_k(scores, count)
            raw = np.stack([np.take_along_axis(block, columns, 1) for block in dense])
            scaled = (np.maximum(raw, 0) / base_scales[:, None, None]).astype(np.float32)
            is_present = np.isfinite(values)
            is_hit = np.take_along_axis(is_relevant, columns, 1) & is_present
            return Candidates(columns, scaled, item_features[:, columns], is_present, is_hit)

        new_count = _NEW_CANDIDATE_COUNT
        if len(unrated_items):
            without_prior = total[:, unrated_items] - prior[unrated_items]
            best_unrated, _ = select_top_k(without_prior, _UNRATED_CANDIDATE_COUNT)
            np.put_along_axis(total, unrated_items[best_unrated], np.finfo(total.dtype).max, 1)
            new_count += _UNRATED_CANDIDATE_COUNT
        new = select_candidates(np.where(is_seen, -np.inf, total), new_count)
        seen = select_candidates(priority[habit_rows], _SEEN_CANDIDATE_COUNT)
        seen_habits = np.moveaxis(habits[np.take_along_axis(habit_rows, seen.columns, 1)], 2, 0)
        als_lists, _ = select_top_k(np.where(is_seen, -np.inf, dense[0]), VALIDATION_DEPTH)
        return TrainingExamples(new, seen, seen_habits, als_lists)

    return _concatenate(list(mapper(build_block, range(0, max(requests.count, 1), block_size))))


def _read_habit_features(
    requests: Requests, shape: tuple[int, int], feature_count: int
) -> tuple[Any, np.ndarray]:
    """Return a sparse matrix of row numbers by request and item, and the rows. Row 0 is zeros."""
    rows = requests.read(requests.renderer.render("algorithms/repeats/history.sql#features"))
    columns = fetch_arrays(rows.select("request, item_idx, unnest(features)"))
    numbers, items, features = (column.reshape(-1, feature_count) for column in columns)
    row_numbers = np.arange(1, len(features) + 1, dtype=np.int32)
    index = csr_array((row_numbers, (numbers[:, 0] - 1, items[:, 0])), shape)
    return index, np.vstack([np.zeros(feature_count), features]).astype(np.float32)


def _concatenate(blocks: Any) -> Any:
    """Concatenate arrays, or nested dataclasses of arrays, along the axis of requests."""
    if isinstance(blocks[0], np.ndarray):
        return np.concatenate(blocks, axis=-2)
    fields = zip(*(vars(block).values() for block in blocks), strict=True)
    return type(blocks[0])(*map(_concatenate, fields))


def learn_new_item_weights(
    examples: TrainingExamples, initial: ContextWeights, is_free: ContextWeights | None = None
) -> ContextWeights:
    """Learn the feature weights, scales and priors, on items that are not in the user's history.

    Where `is_free` has False, the parameter retains its initial value.
    """
    if not examples.is_sufficient:
        return initial
    new, count = examples.new.select_requests_with_hits(), len(initial.features)
    centered = new.priors - new.priors.mean(axis=2, keepdims=True)
    padding = np.where(new.is_present, 0, -np.inf).astype(np.float32)

    def compute_scores(parameters: np.ndarray) -> Any:
        weights, log_scales, priors = np.split(parameters.astype(np.float32), [count, 2 * count])
        logs = compute_log_terms(new.features, np.exp(log_scales)[:, None, None])
        scores = np.tensordot(weights, logs, 1) + np.tensordot(priors, centered, 1) + padding

        def compute_gradient(slopes: np.ndarray) -> np.ndarray:
            by_weight, by_prior = (np.tensordot(each, slopes, 2) for each in (logs, centered))
            # A term's derivative by ln(scale) is exp(-term) - 1, and a request's slopes sum to 0.
            derivatives = np.exp(np.negative(logs, out=logs), out=logs)
            by_scale = weights * np.tensordot(derivatives, slopes, 2)
            return np.concatenate([by_weight, by_scale, by_prior])

        return scores, compute_gradient

    start = np.concatenate([initial.features, np.log(initial.scales), initial.priors])
    sizes = [count, count, len(initial.priors)]
    lower_bounds, ridge = np.repeat([0, -5, -np.inf], sizes), np.repeat(_NEW_ITEM_RIDGES, sizes)
    bounds = Bounds(lower_bounds, np.inf)
    if is_free:
        mask = np.concatenate([is_free.features, is_free.scales, is_free.priors])
        bounds = Bounds(np.where(mask, lower_bounds, start), np.where(mask, np.inf, start))
    solution = _fit_softmax(compute_scores, start, new.is_relevant, bounds, ridge)
    weights, log_scales, priors = np.split(solution, [count, 2 * count])
    return replace(initial, features=weights, scales=np.exp(log_scales), priors=priors)


def learn_repeat_weights(examples: TrainingExamples, initial: ContextWeights) -> ContextWeights:
    """Learn `repeats`, for the items in the user's history, with the scores of new items fixed."""
    if examples.seen.is_relevant.sum() < _MIN_RELEVANT_COUNT:
        return initial
    is_relevant = np.hstack([examples.seen.is_relevant, examples.new.is_relevant])
    has_hit = is_relevant.any(axis=1)
    new, seen = (each.compute_scores(initial)[has_hit] for each in (examples.new, examples.seen))
    is_present, habits = examples.seen.is_present[has_hit], examples.habit_features[:, has_hit]
    features = np.concatenate([np.where(is_present, seen, 0)[None], habits])
    # Centered features converge sooner. Feature 1 is the constant, which absorbs their means.
    means = features[:, is_present].mean(axis=1)
    means[1] = 0
    features -= means[:, None, None]

    def compute_scores(parameters: np.ndarray) -> Any:
        scores = np.tensordot(parameters.astype(np.float32), features, 1)
        scores = np.hstack([np.where(is_present, scores, -np.inf), new])
        return scores, lambda slopes: np.tensordot(features, slopes[:, : seen.shape[1]], 2)

    start, lower_bounds = initial.repeats.copy(), np.full(len(initial.repeats), -np.inf)
    start[1] += means @ initial.repeats
    lower_bounds[0] = 0.01  # the factor must be positive
    solution = _fit_softmax(
        compute_scores, start, is_relevant[has_hit], Bounds(lower_bounds, np.inf), _REPEAT_RIDGE
    )
    solution[1] -= means @ solution
    return replace(initial, repeats=solution)


def _fit_softmax(
    compute_scores: ScoreFunction,
    start: np.ndarray,
    is_relevant: np.ndarray,
    bounds: Bounds,
    ridge: np.ndarray | float,
) -> np.ndarray:
    """Return the parameters that minimize the loss. Padding must score minus infinity."""
    # A request's total target is the square root of its number of relevant items.
    counts = np.maximum(is_relevant.sum(axis=1, keepdims=True), 1)
    targets = (is_relevant / np.sqrt(counts)).astype(np.float32)
    (rows, columns), totals = np.nonzero(targets), targets.sum(axis=1, keepdims=True)
    hit_targets, size = targets[rows, columns].astype(np.float64), max(float(targets.sum()), 1.0)

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scores, compute_gradient = compute_scores(parameters)
        scores -= scores.max(axis=1, keepdims=True)
        slopes = np.exp(scores)
        sums = slopes.sum(axis=1, keepdims=True)
        log_probabilities = scores[rows, columns] - np.log(sums[rows, 0])
        slopes *= totals / sums
        slopes[rows, columns] -= hit_targets
        offset = parameters - start
        loss = _RIDGE * np.sum(ridge * offset**2) - hit_targets @ log_probabilities
        return loss / size, (compute_gradient(slopes) + 2 * _RIDGE * ridge * offset) / size

    limits = {"maxiter": 60, "ftol": 2e-6}
    result = minimize(
        compute_loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=limits
    )
    return np.round(result.x, 3)
