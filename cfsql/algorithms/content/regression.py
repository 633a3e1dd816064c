"""Predicts the vectors of items without ratings from their attributes, by kernel ridge regression.

    vectors(new) = K(new, known) (K(known, known) + λI)⁻¹ (vectors(known) - mean) + mean
    K(i, j) = ((similarity(i, j) + c) / (1 + c))²

The similarity is the mean of the profiles' cosine and of each embedding's. Its square lets
combinations of attributes count, and c retains the effect of each attribute alone.
Solving is cubic, so a large catalog is divided into blocks of similar items, each solved alone.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse import csr_array

from cfsql.algorithms.base import Embeddings, TrainingContext
from cfsql.algorithms.factors.solver import Floats, Indexes
from cfsql.algorithms.factors.top_k import IndexedVectors, build_inverse_index
from cfsql.algorithms.factors.transfer import disable_compression, extract_vectors, quantize_vectors
from cfsql.algorithms.products import fetch_arrays
from cfsql.db.arrow import build_arrow_table, register_table
from cfsql.db.threads import open_thread_pool

_PENALTY, _KERNEL_OFFSET = 0.7, 0.3  # λ and c
# The time for each item grows as the square of the block size, so a large catalog has small blocks.
_MIN_BLOCK_LIMIT, _MAX_BLOCK_LIMIT, _WORK_BUDGET = 1024, 4096, 3e11
_KERNEL_BATCH_ROWS = 512  # bounds the size of a sparse product
_POWER_ITERATIONS = 8  # a split needs only an approximate principal direction
_NO_VECTORS: IndexedVectors = np.zeros(0, np.int32), np.zeros((0, 0), np.float32)


@dataclass(frozen=True)
class _ItemFeatures:
    """Matrices with a row for each item."""

    profiles: csr_array
    terms: csr_array  # the profiles without the embeddings' centroids
    embeddings: list[Embeddings]

    @classmethod
    def read(cls, context: TrainingContext) -> Self:
        profiles = context.load_item_profiles()
        path, tables = "algorithms/content/regression.sql#features", {"profiles": profiles.table}
        rows = context.workspace.build_relation(path, tables=tables)
        items, terms, weights, term_weights = fetch_arrays(rows)
        shape = (context.statistics.item_count, terms.max(initial=0) + 1)
        matrices = [csr_array((each, (items, terms)), shape) for each in (weights, term_weights)]
        matrices[1].eliminate_zeros()
        return cls(matrices[0], matrices[1], profiles.embeddings)

    def compute_kernel(self, rows: Indexes, columns: Indexes) -> Floats:
        similarities = np.zeros((len(rows), len(columns)), np.float32)
        transposed = self.terms[columns].T.tocsr()
        for start in range(0, len(rows), _KERNEL_BATCH_ROWS):
            batch = slice(start, start + _KERNEL_BATCH_ROWS)
            (self.terms[rows[batch]] @ transposed).toarray(out=similarities[batch])
        for vectors in self.embeddings:
            right = vectors[columns].astype(np.float32)
            left = right if rows is columns else vectors[rows].astype(np.float32)
            similarities += left @ right.T  # BLAS needs half the work for a symmetric product
        similarities /= (len(self.embeddings) + bool(self.terms.nnz)) * (1 + _KERNEL_OFFSET)
        similarities += _KERNEL_OFFSET / (1 + _KERNEL_OFFSET)
        return np.square(similarities, out=similarities)


def persist_predicted_vectors(context: TrainingContext) -> None:
    """Persist `predicted_vectors` (item_idx, factors, fold_in), given the ALS of `context`."""
    workspace = context.workspace
    (targets,) = fetch_arrays(workspace.build_relation("algorithms/content/regression.sql#targets"))
    with disable_compression(workspace.con):
        context.persist_table("predicted_vectors", "algorithms/content/regression.sql#empty")
        items, vectors = _predict_vectors(context, targets) if len(targets) else _NO_VECTORS
        if len(items):
            factors, fold_in = np.hsplit(vectors, 2)
            rows = build_arrow_table(
                item_idx=items, factors=quantize_vectors(factors), fold_in=fold_in
            )
            with register_table(workspace.con, "arrow_rows", rows):
                context.persist_rows("predicted_vectors", "algorithms/content/regression.sql#rows")


def _predict_vectors(context: TrainingContext, targets: Indexes) -> IndexedVectors:
    """Return those of `targets` that have a profile, and their vectors."""
    workspace = context.workspace
    known = workspace.build_relation("algorithms/content/regression.sql#known")
    known_items, known_vectors = extract_vectors(known.to_arrow_table())
    features, item_count = _ItemFeatures.read(context), context.statistics.item_count
    has_profile = np.diff(features.profiles.indptr) > 0
    targets = targets[has_profile[targets]]
    if not len(targets) or not has_profile[known_items].any():
        return _NO_VECTORS
    known_rows = build_inverse_index(known_items, item_count)
    target_rows = build_inverse_index(targets, item_count)
    predicted = np.tile(known_vectors.mean(axis=0), (len(targets), 1))

    def predict_block(items: Indexes) -> None:
        sources, outputs = items[known_rows[items] >= 0], items[target_rows[items] >= 0]
        if not len(sources) or not len(outputs):
            return
        vectors = known_vectors[known_rows[sources]]
        kernel = features.compute_kernel(sources, sources)
        np.fill_diagonal(kernel, 1 + _PENALTY)  # a profile lacks the terms that no other has
        mean = vectors.mean(axis=0)
        factorization = cho_factor(kernel.T, overwrite_a=True, check_finite=False)
        coefficients = cho_solve(factorization, vectors - mean, check_finite=False)
        predicted[target_rows[outputs]] = (
            features.compute_kernel(outputs, sources) @ coefficients + mean
        )

    items = np.flatnonzero(has_profile & ((known_rows >= 0) | (target_rows >= 0)))
    limit = min(max((_WORK_BUDGET / len(items)) ** 0.5, _MIN_BLOCK_LIMIT), _MAX_BLOCK_LIMIT)
    blocks = _split_into_blocks(
        features.profiles, items, limit, np.random.default_rng(workspace.seed)
    )
    with open_thread_pool(workspace.threads) as pool:
        pool.map(predict_block, blocks)
    return targets, predicted


def _split_into_blocks(
    profiles: csr_array, items: Any, limit: float, random: np.random.Generator
) -> list[Any]:
    """Halve `items` along the principal direction of their profiles, into parts within `limit`."""
    if len(items) <= limit:
        return [items]
    rows, projections = profiles[items], random.standard_normal(len(items), np.float32)
    for _ in range(_POWER_ITERATIONS):
        projections = rows @ (rows.T @ (projections - projections.mean()))
        projections /= np.linalg.norm(projections) or 1
    halves = np.array_split(items[np.argsort(projections, kind="stable")], 2)
    return [*_split_into_blocks(profiles, half, limit, random) for half in halves]
