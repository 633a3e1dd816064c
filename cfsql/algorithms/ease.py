"""EASE (Steck, 2019): each item is predicted by a ridge regression on all the others.

    P = (XᵀX + diag(λ + XᵀX / 2))⁻¹        weight(j → i) = -P[j, i] / P[i, i]

X holds the strengths, scaled by each user's rating count to the power -1/8. The penalty's second
term grows with an item's count, as dropout's would.

The algebra is dense and in float32. Products are computed in fixed strips, each on one core, so
that no result depends on the number of threads.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated, Any, ClassVar, Self, override

import numpy as np
import pyarrow

from cfsql.algorithms.base import Algorithm, Damping, Regularization, TrainingContext
from cfsql.algorithms.factors.objectives import USERS, MatrixSize
from cfsql.algorithms.factors.search import (
    ValidationUsers,
    create_holdout,
)
from cfsql.algorithms.factors.solver import BlockedRows, Floats, Indexes, RowBlock
from cfsql.algorithms.factors.top_k import Mapper, select_top_k
from cfsql.algorithms.factors.transfer import (
    CooMatrix,
    estimate_memory_bytes,
    persist_arrow_table,
    read_strengths,
    reserve_memory,
)
from cfsql.algorithms.popular import render_shared_like_similarity
from cfsql.algorithms.signals import Feature, ModelRenderer, Signal, render_reasons
from cfsql.algorithms.statistics import DatasetStatistics
from cfsql.db.arrow import build_arrow_table
from cfsql.db.progress import track_progress
from cfsql.db.templates import Sql, add_column_aliases
from cfsql.db.threads import open_thread_pool
from cfsql.holdout.search import (
    CoordinateSearch,
    Range,
    SearchSpace,
    build_relative_space,
    round_significant_digits,
)
from cfsql.options import Option

_BYTES_PER_CELL = 9  # two float32 matrices, and a byte for temporaries
_MAX_SEARCH_ITEMS = 2500  # each trial inverts a matrix of this order
_MIN_WEIGHT = 1e-7  # float32's rounding error
_PRUNING_ROWS = 512  # bounds the temporaries of one top-k selection
_MAX_PAIRS_PER_STEP = 1 << 23  # bounds the temporaries of `_add_outer_products`
_STRIP_ROWS = 384
_MAX_DIRECT_ORDER = 128  # up to here, LAPACK inverts a Cholesky factor without recursion


@dataclass(frozen=True)
class Ease(Algorithm):
    title: ClassVar[str] = "For ease"
    name: ClassVar[str] = "ease"
    slow_beyond_items: ClassVar[int | None] = 8000  # its time is cubic in the item count

    regularization: Regularization = None
    damping: Damping = None
    links: Annotated[int, Option("Weights that ease keeps for each item.", 1)] = 200

    @override
    def fit(self, context: TrainingContext) -> Self:
        workspace = context.workspace
        size = MatrixSize.read(workspace)
        ratings_bytes = estimate_memory_bytes(context, 0)
        max_items = int((max(workspace.memory_bytes - ratings_bytes, 0) / _BYTES_PER_CELL) ** 0.5)
        hint = (
            f"use als: within this limit ease takes {max_items:,} items,"
            f" and there are {size.item_count:,}"
        )
        with (
            reserve_memory(context, _BYTES_PER_CELL * size.item_count**2 + ratings_bytes, hint),
            open_thread_pool(workspace.threads) as pool,
        ):
            fitted = replace(self, damping=0.5 if self.damping is None else self.damping)
            if self.regularization is None:
                fitted = replace(fitted, regularization=_estimate_regularization(context))
                fitted = fitted._search_options(
                    context, pool.map, size, searches_damping=self.damping is None
                )
            strengths = read_strengths(context, fitted.damping or 0, 0, self.half_life)
            items = np.unique(strengths.items)
            weights = _solve_weights(
                pool.map, _build_gram(pool.map, strengths, items), fitted.regularization or 0
            )
            rows = pyarrow.concat_tables(_prune_weights(weights, items, self.links))
        persist_arrow_table(context, "weights", rows)
        return fitted

    def _search_options(
        self, context: TrainingContext, mapper: Mapper, size: MatrixSize, *, searches_damping: bool
    ) -> Self:
        """Return a copy with the options of the best held-out nDCG, among the most rated items."""
        holdout = create_holdout(context, by_time=False)
        if not holdout.has_enough_relevant_items():
            return self
        training = read_strengths(holdout.context, 0, 0, self.half_life, holdout.training_ratings)
        counts = np.bincount(training.items)
        items = np.sort(np.argsort(-counts, kind="stable")[:_MAX_SEARCH_ITEMS]).astype(np.int32)
        validation = ValidationUsers.read(holdout, items)

        @cache
        def build_matrices(damping: float) -> tuple[Floats, Floats]:
            strengths = read_strengths(
                holdout.context, damping, 0, self.half_life, holdout.training_ratings
            )
            gram = _build_gram(mapper, strengths, items)
            return gram, strengths.to_dense(validation.users, items)

        def run_trial(options: dict[str, Any], _: None) -> tuple[None, float]:
            gram, histories = build_matrices(options["damping"])
            weights = _solve_weights(mapper, gram.copy(), options["regularization"])
            return None, validation.compute_ndcg(mapper, histories, weights.T)

        search = CoordinateSearch(run_trial, self.get_settings())
        if searches_damping and context.statistics.is_graded:
            search.search_values("damping", [1.0], margin=0.01)
        search.search_multiples("regularization", 2, margin=0.003)
        # The holdout samples users, and the best penalty grows with the square root of their count.
        growth = max(size.user_count / len(np.unique(training.users)), 1) ** 0.5
        regularization = round_significant_digits(search.options["regularization"] * growth)
        return replace(self, damping=search.options["damping"], regularization=regularization)

    @override
    def get_search_space(self, statistics: DatasetStatistics, *, for_ratings: bool) -> SearchSpace:
        if for_ratings:
            return {}
        space = build_relative_space(self, regularization=(0.3, 3), links=(0.5, 3))
        return space | ({"damping": Range(0, 1)} if statistics.is_graded else {})

    @override
    def build_signals(self, renderer: ModelRenderer) -> list[Signal]:
        users = renderer.render("algorithms/ease/likes.sql")
        links = add_column_aliases(renderer.get_algorithm_name("weights"), key="source_idx")
        return [Signal(features=[Feature("ease")], users=users, items=links)]

    @override
    def build_queries(self, renderer: ModelRenderer) -> dict[str, Sql]:
        unstored_items = renderer.render("algorithms/ease/similar_items.sql#unstored_items")
        return {
            "similar_items": renderer.render(
                "algorithms/ease/similar_items.sql#all_items",
                tables={"cfsql_unstored_items": unstored_items},
            ),
            "similar_users": render_shared_like_similarity(renderer, "user"),
            "reasons": render_reasons(renderer, self.build_signals(renderer)[0]),
        }


def _estimate_regularization(context: TrainingContext) -> float:
    """Return half the mean, over all ratings, of the rating count of the rating's item."""
    columns = context.workspace.con.table("items").select("ratings").fetchnumpy()
    counts = columns["ratings"].astype(float)
    return round_significant_digits(float(counts @ counts / counts.sum()) / 2)


def _build_gram(mapper: Mapper, strengths: CooMatrix, items: Indexes) -> Floats:
    """Return XᵀX for the columns `items`."""
    entries = strengths.select_items(items)
    scale = np.bincount(entries.users)[entries.users].astype(np.float32) ** -0.125
    values = entries.values * scale / np.sqrt(np.mean(scale**2)) if len(scale) else scale
    return compute_gram(mapper, replace(entries, values=values).build_side(USERS, 8), len(items))


def _solve_weights(mapper: Mapper, gram: Floats, regularization: float) -> Floats:
    """Return the matrix whose row j has the weights from item j. Overwrites `gram`."""
    np.fill_diagonal(gram, 1.5 * gram.diagonal() + regularization)
    weights = invert_positive_definite(mapper, gram)
    weights /= -weights.diagonal()
    np.fill_diagonal(weights, 0)
    return weights


def _prune_weights(weights: Floats, items: Indexes, top_k: int) -> Iterator[pyarrow.Table]:
    """Yield each item's `top_k` weights by magnitude. The rest slow SQL and hardly affect lists."""
    for start in track_progress(range(0, len(items), _PRUNING_ROWS), "Pruning"):
        block = weights[start : start + _PRUNING_ROWS]
        top_columns, magnitudes = select_top_k(np.abs(block), min(top_k, len(items)))
        rows, ranks = np.nonzero(magnitudes > _MIN_WEIGHT)
        columns = top_columns[rows, ranks]
        yield build_arrow_table(
            source_idx=items[start + rows], item_idx=items[columns], weight=block[rows, columns]
        )


def compute_gram(mapper: Mapper, matrix: BlockedRows, column_count: int) -> Floats:
    """Return XᵀX for the sparse `matrix` X."""
    gram = np.zeros((column_count, column_count), np.float32)
    long_rows: list[tuple[Indexes, Floats]] = []
    for block in matrix.blocks:
        # A long row is cheaper as part of a dense product than pair by pair.
        if block.columns.shape[1] > column_count // 25:
            long_rows += zip(block.columns, block.values, strict=True)
        else:
            _add_outer_products(gram, block)
    batch_size = max(min(column_count // 4, 2048), 256)
    for start in range(0, len(long_rows), batch_size):
        rows = long_rows[start : start + batch_size]
        dense = np.zeros((len(rows), column_count + 1), np.float32)
        for dense_row, (columns, values) in zip(dense, rows, strict=True):
            dense_row[columns] = values  # padding, at index -1, goes to the extra column
        _add_gram(mapper, gram, dense[:, :-1], 1)
    return gram


def _add_outer_products(gram: Floats, block: RowBlock) -> None:
    batch_size = max(_MAX_PAIRS_PER_STEP // block.columns.shape[1] ** 2, 1)
    for start in range(0, len(block.rows), batch_size):
        rows = slice(start, start + batch_size)
        columns = np.maximum(block.columns[rows], 0).astype(np.int64)  # padding adds 0 to column 0
        flat_indexes = columns[:, :, None] * len(gram) + columns[:, None, :]
        products = block.values[rows, :, None] * block.values[rows, None, :]
        np.add.at(gram.ravel(), flat_indexes.ravel(), products.ravel())


def invert_positive_definite(mapper: Mapper, matrix: Floats) -> Floats:
    """Return the inverse, overwriting `matrix`. numpy.linalg.inv makes three float64 copies."""
    _invert_cholesky_factor(mapper, matrix)
    inverse = np.zeros_like(matrix)
    _add_gram(mapper, inverse, matrix, 1, is_lower=True)
    return inverse


def _invert_cholesky_factor(mapper: Mapper, matrix: Floats) -> None:
    """Replace A = LLᵀ by L⁻¹, recursing on halves, so that nearly all work is matrix products."""
    if len(matrix) <= _MAX_DIRECT_ORDER:
        matrix[:] = np.linalg.inv(np.linalg.cholesky(matrix))
        return
    half = len(matrix) // 2
    a11, a21, a22 = matrix[:half, :half], matrix[half:, :half], matrix[half:, half:]
    _invert_cholesky_factor(mapper, a11)
    l21 = _multiply_matrices(mapper, a21, a11.T)
    _add_gram(mapper, a22, l21.T, -1)
    _invert_cholesky_factor(mapper, a22)
    a21[:] = _multiply_matrices(mapper, a22, _multiply_matrices(mapper, l21, -a11))
    matrix[:half, half:] = 0


def _multiply_matrices(mapper: Mapper, left: Floats, right: Floats) -> Floats:
    product = np.empty((len(left), right.shape[1]), np.float32)

    def multiply_strip(start: int) -> None:
        strip = slice(start, start + _STRIP_ROWS)
        np.matmul(left[strip], right, out=product[strip])

    list(mapper(multiply_strip, range(0, len(left), _STRIP_ROWS)))
    return product


def _add_gram(
    mapper: Mapper, total: Floats, rows: Floats, sign: int, *, is_lower: bool = False
) -> None:
    """Add sign * rowsᵀ rows to the symmetric `total`. If `is_lower` triangular, skip its zeros."""

    def add_strip(start: int) -> None:
        strip, nonzero = slice(start, start + _STRIP_ROWS), rows[start:] if is_lower else rows
        total[strip, : strip.stop] += sign * (nonzero[:, strip].T @ nonzero[:, : strip.stop])
        total[:start, strip] = total[strip, :start].T

    list(mapper(add_strip, range(0, len(total), _STRIP_ROWS)))
