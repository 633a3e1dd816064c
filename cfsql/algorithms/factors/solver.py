"""The solver of every factor model, and its block layout. Both are pure functions of arrays.

A half-step holds one side's vectors y fixed. Each row of the other side then has its own system

    (diag(d) + Σ_j c_j y_j y_jᵀ) x = prior + Σ_j t_j y_j

where j runs over the row's ratings, c is a confidence and t a target. A term that all rows share,
such as YᵀY, fits in the diagonal d because the vectors are first rotated into its eigenbasis.

Rows are solved in padded blocks, by batched matrix products. Sorting them by length limits padding:

    row 7 | 3 9 4 1 |      row 0 | 2 5 |
    row 2 | 8 1 6 · |      row 5 | 9 3 |      · points at a vector of zeros
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Indexes = NDArray[np.int32]
# The floats gathered at a time. With fewer, threads queue for the GIL; more miss the cache.
_TILE_FLOATS = 1 << 20
_ROW_OVERHEAD_CELLS = 4  # the work on a row's own vector, so that blocks take about equal time
_PARTITION_RATINGS = 12_000_000  # sorted at a time, which bounds the memory beside the result
_PADDING_INDEX = -1  # so every array of vectors ends in one row of zeros


class GatheredVectors(Protocol):
    """An array of rows × ratings × k, or an object that gathers a slice of its rows on demand."""

    def __getitem__(self, rows: slice, /) -> Floats: ...


def solve_rows(
    initial: Floats,
    fixed: GatheredVectors,
    confidence: Floats,
    target: Floats,
    diagonal: Floats,
    mean_square: Floats,
    steps: int = 1,
    prior: Floats | None = None,
    relaxation: float = 1.0,
) -> Floats:
    """Return `initial` after `steps` steps of preconditioned conjugate gradients.

    One step is enough inside ALS, where `initial` is the previous iteration's solution.

    Args:
        initial: rows × k.
        fixed: The y of each rating, padded with zeros.
        confidence, target: rows × ratings.
        diagonal, prior: k, or rows × k.
        mean_square: k, the mean of y² over all ratings. Infinity holds a coordinate constant.
        relaxation: The multiplier of each step's length.
    """
    x, preconditioner = initial, confidence.sum(axis=1, keepdims=True, initial=1e-12) * mean_square
    preconditioner += diagonal
    residual = -diagonal * x if prior is None else prior - diagonal * x
    direction, projection = np.empty_like(x), np.empty_like(confidence)
    # Each NumPy call releases the GIL, so only the operations that read y run once per tile.
    tile_rows = max(_TILE_FLOATS // (projection.shape[1] * x.shape[1]), 1) if steps == 1 else len(x)
    for start in range(0, len(x), tile_rows):
        rows = slice(start, start + tile_rows)
        y = fixed[rows]
        data_term = np.vecmat(target[rows] - confidence[rows] * np.matvec(y, x[rows]), y)
        np.add(residual[rows], data_term, out=residual[rows])
        np.divide(residual[rows], preconditioner[rows], out=direction[rows])
        np.matvec(y, direction[rows], out=projection[rows])
    residual_norm = np.vecdot(residual, direction)
    for step in range(steps):
        weighted, damped = confidence * projection, diagonal * direction
        curvature = np.vecdot(weighted, projection) + np.vecdot(damped, direction)
        length = _divide_to_column(residual_norm, curvature)
        x = x + relaxation * length * direction
        if step + 1 < steps:
            residual -= length * (np.vecmat(weighted, y) + damped)
            steepest = residual / preconditioner
            residual_norm, previous_norm = np.vecdot(residual, steepest), residual_norm
            direction = steepest + _divide_to_column(residual_norm, previous_norm) * direction
            projection = np.matvec(y, direction)
    return x


def _divide_to_column(numerator: Floats, denominator: Floats) -> Floats:
    """Return a column of quotients, with 0 for a row that has converged."""
    return (numerator / (denominator + 1e-30))[:, None]


def compute_eigenbasis(gram: NDArray[np.float64]) -> tuple[Floats, Floats]:
    """Return the eigenvalues of `gram`, largest first, and the rotation that diagonalizes it."""
    values, vectors = np.linalg.eigh(gram)
    return np.maximum(values[::-1], 0).astype(np.float32), vectors[:, ::-1].astype(np.float32)


def allocate_aligned(row_count: int, width: int) -> Floats:
    """Return zeros aligned to two cache lines, from which gathers take up to a third less time."""
    buffer = np.zeros(row_count * width + 32, np.float32)
    return buffer[-buffer.ctypes.data % 128 // 4 :][: row_count * width].reshape(row_count, width)


def generate_random_vectors(positions: NDArray[np.integer], factors: int, seed: int) -> Floats:
    """Return small vectors that each depend only on their position and `seed` (by SplitMix64)."""
    cell = positions.astype("u8")[:, None] * np.uint64(factors) + np.arange(factors, dtype="u8")
    mixed = (cell + np.uint64((seed << 32) + 1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(multiplier)
    uniform = (mixed >> np.uint64(40)).astype(np.float32) / np.float32(1 << 23) - 1
    return uniform * np.float32(0.3 / factors**0.5)


@dataclass(frozen=True)
class RowBlock:
    """Rows of similar length, padded to the longest."""

    rows: Indexes
    counts: Floats  # of each row's ratings, as a column
    columns: Indexes  # rows × longest row
    values: Floats  # the same shape, 0 in the padding

    @property
    def mask(self) -> Floats:
        """1 for a rating and 0 for padding."""
        return (self.columns != _PADDING_INDEX).astype(np.float32)


@dataclass(frozen=True)
class BlockedRows:
    """One side of the rating matrix: its ratings grouped by user, or by item."""

    blocks: list[RowBlock]
    counts: NDArray[np.int64]  # of each row's ratings

    @cached_property
    def count_fractions(self) -> Floats:
        """Each row's fraction of all ratings."""
        return (self.counts / max(int(self.counts.sum()), 1)).astype(np.float32)

    @cached_property
    def mean_rating_count(self) -> float:
        return int(self.counts.sum()) / max(int(np.count_nonzero(self.counts)), 1)


def build_blocked_rows(
    rows: Indexes,
    columns: Indexes,
    values: Floats,
    row_count: int,
    width: int,
    tile_count: int = 1,
    mapper: Callable = map,
) -> BlockedRows:
    """Group ratings by row, preserving their order within each row.

    A block has as many cells, of `width` floats, as the solver gathers in `tile_count` tiles.
    """
    counts, tile_cells = np.zeros(row_count, int), max(_TILE_FLOATS // width, 1)
    for start in range(0, len(rows), _TILE_FLOATS):  # bincount would copy all the rows
        counts += np.bincount(rows[start : start + _TILE_FLOATS], minlength=row_count)
    build = partial(_build_blocks, tile_cells=tile_cells, tile_count=tile_count, mapper=mapper)
    if len(rows) <= _PARTITION_RATINGS:
        return BlockedRows(build(rows, columns, values, counts), counts)
    limits = range(_PARTITION_RATINGS, len(rows) + _PARTITION_RATINGS, _PARTITION_RATINGS)
    stops = np.searchsorted(np.cumsum(counts), limits, side="right")
    blocks = []
    for start, stop in pairwise([0, *stops.tolist()]):
        (selected,) = np.nonzero((rows >= start) & (rows < stop))
        partition_counts = np.zeros_like(counts)
        partition_counts[start:stop] = counts[start:stop]
        blocks += build(rows[selected], columns[selected], values[selected], partition_counts)
    return BlockedRows(blocks, counts)


def _build_blocks(
    rows: Indexes,
    columns: Indexes,
    values: Floats,
    counts: NDArray[np.int64],
    tile_cells: int,
    tile_count: int,
    mapper: Callable,
) -> list[RowBlock]:
    order = _argsort_stably(rows) if (rows[1:] < rows[:-1]).any() else None
    starts = np.cumsum(counts) - counts

    def build_block(block_rows: Indexes) -> RowBlock:
        offsets = np.arange(counts[block_rows[0]])
        is_padding = offsets >= counts[block_rows, None]
        cells = starts[block_rows, None] + offsets
        cells = cells if order is None else order.take(cells, mode="clip")
        block = RowBlock(
            block_rows,
            counts[block_rows, None].astype(np.float32),
            columns.take(cells, mode="clip"),
            values.take(cells, mode="clip"),
        )
        block.columns[is_padding], block.values[is_padding] = _PADDING_INDEX, 0
        return block

    return list(mapper(build_block, _group_rows(counts, tile_cells, tile_count)))


def _argsort_stably(rows: Indexes) -> NDArray[np.int64]:
    """Sort row and position packed in one word, which is several times faster than argsort."""
    packed = rows.astype(np.int64)
    packed <<= 32
    packed |= np.arange(len(rows), dtype=np.uint32)
    packed.sort()
    packed &= 0xFFFFFFFF
    return packed


def _group_rows(counts: NDArray[np.int64], tile_cells: int, tile_count: int) -> Iterator[Indexes]:
    """Yield the non-empty rows, longest first, in groups of up to `tile_count` tiles."""
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].astype(np.int32)
    negated_lengths = -counts[order]
    start = 0
    while start < len(order):
        longest = -negated_lengths[start]
        similar_stop = np.searchsorted(negated_lengths, -longest * 3 // 4, side="right")
        tile_rows = tile_cells // (longest + _ROW_OVERHEAD_CELLS)
        # Padding a few short rows is cheaper than solving a separate block for them.
        stop = min(start + tile_count * tile_rows, max(similar_stop, start + tile_rows // 8))
        stop = max(stop, start + 1)
        yield order[start:stop]
        start = stop
