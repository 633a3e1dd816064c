"""The NumPy part of ALS on Spark: the data of one block, and a half-step on it.

Users are partitioned into blocks by index, and items too. With two blocks:

                 items 0 2 | 1 3       The shard of user block 0 holds the top half. It needs the
        user 0       5 ·   | · ·       vectors of items 0 and 1, so item block 0 sends it one, and
        user 2       4 ·   | 3 ·       only once, though two of its users rated item 0.
        -------------------+----
        user 1       · 2   | · 1       The shard of item block 0 holds the left half.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cfsql.algorithms.factors.objectives import HalfStep, Objective
from cfsql.algorithms.factors.solver import (
    BlockedRows,
    Floats,
    Indexes,
    allocate_aligned,
    build_blocked_rows,
    compute_eigenbasis,
)


@dataclass(frozen=True)
class Shard:
    """All the ratings of a block of users, or of items."""

    rows: Indexes  # those users or items, sorted
    columns: Indexes  # what they rated, or who rated them, sorted
    ratings: BlockedRows  # indexed by offset in `rows` and `columns`
    positions: Indexes  # the seed of each row's initial vector

    @classmethod
    def from_ratings(cls, rows: Indexes, columns: Indexes, values: Floats, width: int) -> Self:
        """Sort the ratings, which arrive in any order, so that their sums are reproducible."""
        order = np.argsort(rows.astype(np.int64) << 32 | columns)
        rows, row_offsets = _factorize_indexes(rows[order])
        columns, column_offsets = _factorize_indexes(columns[order])
        ratings = build_blocked_rows(row_offsets, column_offsets, values[order], len(rows), width)
        return cls(rows, columns, ratings, positions=rows)

    def build_routes(self, block_count: int) -> NDArray[np.uint8]:
        """Return a bitmap for each block of the other side, of the rows whose vectors it needs."""
        needed = np.zeros((block_count + 1, len(self.rows)), bool)  # the last one absorbs padding
        targets = np.concatenate([self.columns % block_count, [block_count]])
        for block in self.ratings.blocks:
            needed[targets[block.columns], block.rows[:, None]] = True
        return np.packbits(needed[:-1], axis=1)


def _factorize_indexes(indexes: Indexes) -> tuple[Indexes, Indexes]:
    """Return the sorted distinct `indexes`, and the offset of each of `indexes` among them."""
    present = np.zeros(indexes.max() + 1, bool)
    present[indexes] = True
    offsets = np.cumsum(present, dtype=np.int32)[indexes] - np.int32(1)
    return np.flatnonzero(present).astype(np.int32), offsets


@dataclass(frozen=True)
class FactorBlock:
    """Some vectors of one side."""

    side: int
    rows: Indexes
    vectors: Floats
    routes: NDArray[np.uint8] | None = None  # see `Shard.build_routes`

    def select_for_block(self, block: int) -> FactorBlock:
        assert self.routes is not None
        needed = np.unpackbits(self.routes[block], count=len(self.rows)).view(bool)
        return FactorBlock(self.side, self.rows[needed], self.vectors[needed])


@dataclass(frozen=True)
class Moments:
    """Sums over a side's vectors: all that the driver needs to prepare a half-step."""

    row_count: int
    rating_count: int
    gram: NDArray[np.float64]  # Σ v vᵀ
    weighted_gram: NDArray[np.float64]  # Σ n v vᵀ, where n counts the row's ratings

    @classmethod
    def from_vectors(cls, vectors: Floats, rating_counts: NDArray[np.int64]) -> Self:
        doubles = vectors.astype(np.float64)
        gram, weighted_gram = doubles.T @ doubles, doubles.T * rating_counts @ doubles
        return cls(len(rating_counts), int(rating_counts.sum()), gram, weighted_gram)

    @classmethod
    def sum_blocks(cls, moments_by_block: dict[int, Self], width: int) -> Self:
        """Add the moments in block order, so that the sums are reproducible."""
        parts = [moments_by_block[block] for block in sorted(moments_by_block)]
        zeros = np.zeros((width, width))
        return cls(
            sum(part.row_count for part in parts),
            sum(part.rating_count for part in parts),
            sum((part.gram for part in parts), zeros),
            sum((part.weighted_gram for part in parts), zeros),
        )


@dataclass(frozen=True)
class ShardSolver:
    """One half-step. It rotates copies of the vectors, so the fixed side is never rewritten."""

    objective: Objective
    half_step: HalfStep
    rotation: Floats

    @classmethod
    def create(
        cls, objective: Objective, side: int, moments: Moments, fixed: Moments, relaxation: float
    ) -> Self:
        eigenvalues = np.zeros(objective.width, np.float32)
        rotation = np.eye(objective.width, dtype=np.float32)
        if objective.uses_eigenbasis:
            eigenvalues, rotation = compute_eigenbasis(fixed.gram)
        squares = np.maximum(np.diag(rotation.T @ fixed.weighted_gram @ rotation), 0)
        mean_square = (squares / max(fixed.rating_count, 1)).astype(np.float32)
        mean_rating_count = moments.rating_count / max(moments.row_count, 1)
        half_step = HalfStep(side, mean_rating_count, eigenvalues, mean_square, 1, relaxation)
        return cls(objective, half_step, rotation)

    def solve(self, shard: Shard, vectors: Floats, fixed: Floats) -> Floats:
        """Return improved `vectors` for `shard.rows`, given those of `shard.columns` in `fixed`."""
        padded = allocate_aligned(len(fixed) + 1, fixed.shape[1])
        with np.errstate(all="ignore"):  # the driver detects divergence from the moments
            np.matmul(fixed, self.rotation, out=padded[:-1])
            vectors = vectors @ self.rotation
            for block in shard.ratings.blocks:
                gathered = padded.take(block.columns, axis=0)
                vectors[block.rows] = self.objective.improve_block(
                    self.half_step, block, vectors[block.rows], gathered
                )
            return vectors @ self.rotation.T
