"""The additive `Score` of auto and hybrid in NumPy, with the results of sql/serving/scores.

The batch scorer and the learning of weights share its formula.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array

from cfsql.algorithms.base import TrainingContext
from cfsql.algorithms.factors.top_k import compute_block_size, select_top_k
from cfsql.algorithms.products import (
    FeatureProducts,
    ItemColumns,
    MatrixFunction,
    Requests,
    build_sparse_matrix,
    fetch_arrays,
    open_requests,
)
from cfsql.algorithms.signals import ModelRenderer, Score
from cfsql.db.connection import Connection

_TILE_CELLS = 1 << 17  # processed at a time, so that they stay in the cache
_EXTRA_CANDIDATES = 20  # rescored exactly, in case rounding has ranked them too low
_SCALE_RANK = 50


def add_terms(
    features: list[Any],
    weights: np.ndarray,
    scales: np.ndarray,
    priors: np.ndarray,
    *,
    has_priors: bool = True,
) -> np.ndarray:
    """Return the score, with a row for each request, from dense and sparse feature matrices.

    It overwrites `priors`. Unless `has_priors`, a cell that no feature scores is minus infinity.
    """
    total = priors if has_priors else np.zeros(priors.shape)
    is_scored = None if has_priors else np.zeros(priors.shape, bool)
    by_feature = (each.T.astype(total.dtype) for each in (weights, scales))
    for matrix, weight, scale in zip(features, *by_feature, strict=True):
        if isinstance(matrix, np.ndarray):
            if is_scored is not None:
                is_scored |= np.isfinite(matrix)
            tile_rows = max(_TILE_CELLS // total.shape[1], 1)
            for start in range(0, len(total), tile_rows) if weight.any() else ():
                rows = slice(start, start + tile_rows)
                positive = np.maximum(matrix[rows], 0, dtype=total.dtype)
                total[rows] += _apply_weights(positive, weight[rows, None], scale[rows, None])
        else:
            cells, counts = _compute_flat_indexes(matrix), np.diff(matrix.indptr)
            values = matrix.data.astype(total.dtype)
            terms = _apply_weights(values, weight.repeat(counts), scale.repeat(counts))
            np.add.at(total.ravel(), cells, terms)
            if is_scored is not None:
                is_scored.ravel()[cells] = True
    return total if is_scored is None else np.where(is_scored, total, -np.inf)


def compute_log_terms(
    values: np.ndarray, scales: np.ndarray, out: np.ndarray | None = None
) -> np.ndarray:
    """Return ln(1 + values / scales), for values that are not negative."""
    terms = np.divide(values, scales, out=out)
    terms += 1
    return np.log(terms, out=terms)


def _apply_weights(values: np.ndarray, weights: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Overwrite `values` with their weighted log terms."""
    return np.multiply(compute_log_terms(values, scales, out=values), weights, out=values)


@dataclass(frozen=True)
class ApproximateScores:
    """Scores in single precision, which is four times as fast. Only the top ones must be exact."""

    scores: np.ndarray
    compute_exact: Callable[[np.ndarray], np.ndarray]  # from some columns of each row, ascending

    def select_top_k(self, k: int) -> tuple[np.ndarray, np.ndarray]:
        candidate_count = min(k + _EXTRA_CANDIDATES, self.scores.shape[1])
        columns = np.sort(select_top_k(self.scores, candidate_count)[0])
        is_eligible = np.isfinite(np.take_along_axis(self.scores, columns, 1))
        exact = np.where(is_eligible, self.compute_exact(columns), -np.inf).astype(np.float32)
        top_positions, top_scores = select_top_k(exact, k)
        return np.take_along_axis(columns, top_positions, 1), top_scores


class BlendProduct:
    """Computes a weighted `Score` for many requests. Its only matrix is `ApproximateScores`."""

    def __init__(self, con: Connection, score: Score, columns: ItemColumns) -> None:
        self.score, self.columns = score, columns
        self.weights, self.scales = np.array(score.weights), np.array(score.scales)
        self.features = FeatureProducts(con, score.signals, columns)
        # Row 0 is for requests without a context. The last column receives the other items.
        priors = np.full((len(self.weights) + 1, len(columns) + 1), -np.inf)
        if score.priors:
            rows = con.sql(f"FROM {score.priors}").select("item_idx, unnest(scores)")
            items, scores = (each.reshape(-1, len(self.weights)) for each in fetch_arrays(rows))
            priors[1:, columns.find_columns(items[:, 0])] = scores.T
        self.priors = priors[:, :-1]

    def prepare_matrices(self, requests: Requests) -> MatrixFunction:
        has_priors, contexts = bool(self.score.priors), _read_contexts(requests)
        weights, scales = self.weights[contexts - 1], self.scales[contexts - 1]
        is_used = weights[contexts > 0].any(axis=0)
        compute_features = self.features.prepare_matrices(requests, is_used)
        weights, scales = weights[:, is_used], scales[:, is_used]
        all_factors, all_habits = self._read_repeat_terms(requests)
        single_priors = self.priors.astype(np.float32)

        def compute_matrices(rows: slice) -> list[Any]:
            features, row_contexts = compute_features(rows), contexts[rows]
            weighting = (weights[rows], scales[rows])
            scores = add_terms(
                features, *weighting, single_priors[row_contexts], has_priors=has_priors
            )
            scores[row_contexts == 0] = -np.inf
            factors, habits = all_factors[rows], all_habits[rows]
            cells = factors.tocoo().coords
            scores[cells] = factors.data * scores[cells] + habits.data

            def compute_exact(columns: np.ndarray) -> np.ndarray:
                priors = (
                    self.priors[row_contexts[:, None], columns] if has_priors else 0.0 * columns
                )
                selected = [_take_columns(matrix, columns) for matrix in features]
                total = add_terms(selected, *weighting, priors)
                factor = _take_columns(factors, columns)
                return np.where(factor > 0, factor, 1) * total + _take_columns(habits, columns)

            return [ApproximateScores(scores, compute_exact)]

        return compute_matrices

    def _read_repeat_terms(self, requests: Requests) -> list[Any]:
        """Return the factors and the habit terms, as two sparse matrices with the same cells."""
        shape, repeats = (requests.count, len(self.columns)), self.score.repeats
        if not repeats:
            return [csr_array(shape), csr_array(shape)]
        query = requests.renderer.render(
            "algorithms/repeats/history.sql#terms", **repeats.parameters
        )
        numbers, items, *terms = fetch_arrays(requests.read(query))
        rows, columns = numbers - 1, self.columns.find_columns(items)
        return [build_sparse_matrix(rows, columns, each, shape, columns >= 0) for each in terms]


def _read_contexts(requests: Requests) -> np.ndarray:
    """Return each request's context, or 0 if it has none."""
    rows = requests.read(requests.renderer.render("algorithms/blend/contexts.sql"))
    numbers, values = fetch_arrays(rows.filter("context IS NOT NULL").select("request, context"))
    contexts = np.zeros(requests.count, int)
    contexts[numbers - 1] = values
    return contexts


def _take_columns(matrix: Any, columns: np.ndarray) -> np.ndarray:
    """Return the values of a dense or a sparse matrix at some `columns` of each row."""
    if isinstance(matrix, np.ndarray):
        return np.take_along_axis(matrix, columns, 1)
    width, cells = columns.shape[1], _compute_flat_indexes(matrix)
    slots = np.zeros(matrix.shape, np.min_scalar_type(width))  # from 1; 0 if not in `columns`
    np.put_along_axis(slots, columns, np.arange(1, width + 1), 1)
    (hits,) = np.nonzero(slots.take(cells) > 0)
    values = np.zeros(columns.shape)
    values[cells[hits] // matrix.shape[1], slots.take(cells[hits]) - 1] = matrix.data[hits]
    return values


def _compute_flat_indexes(matrix: Any) -> np.ndarray:
    """Return the index of each stored value of a CSR matrix in the flattened dense matrix."""
    row_count, width = matrix.shape
    return np.arange(0, row_count * width, width).repeat(np.diff(matrix.indptr)) + matrix.indices


def measure_scales(
    context: TrainingContext,
    renderer: ModelRenderer,
    features: FeatureProducts,
    is_used: np.ndarray | None = None,
) -> np.ndarray:
    """Return each used feature's base scale: the mean over some users of its 50th highest value."""
    workspace, block_size = context.workspace, compute_block_size(context.statistics.item_count)
    sample = workspace.build_relation("algorithms/blend/scale_requests.sql").to_arrow_table()
    rows = workspace.con.from_arrow(sample)
    with open_requests(workspace.con, rows, renderer, features.signals) as requests:
        compute_matrices = features.prepare_matrices(requests, is_used)
    blocks = [
        [_find_nth_highest(matrix) for matrix in compute_matrices(slice(start, start + block_size))]
        for start in range(0, requests.count, block_size)
    ]
    values = (np.concatenate(feature) for feature in zip(*blocks, strict=True))
    return np.array([float(f"{each.mean():.3g}") if len(each) else 1.0 for each in values])


def _find_nth_highest(matrix: Any) -> np.ndarray:
    """Return the lowest positive value among each row's top `_SCALE_RANK`, if it has any."""
    dense = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
    rank = min(_SCALE_RANK, dense.shape[1])
    top_values = np.partition(dense, -rank, axis=1)[:, -rank:]
    lowest = top_values.min(axis=1, where=top_values > 0, initial=np.inf)
    return lowest[np.isfinite(lowest)]
