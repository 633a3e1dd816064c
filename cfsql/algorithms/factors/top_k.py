"""Selects each user's top k items, from a block of scores or by inner products on BLAS."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
lazy from scipy.sparse import csr_array

from cfsql.algorithms.factors.solver import Floats, Indexes

Mapper = Callable[[Callable[[int], None], range], Iterable[None]]  # map, or a thread pool's
IndexedVectors = tuple[Indexes, Floats]  # the indexes of some users or items, and their vectors
Cells = tuple[Indexes, Indexes]  # rows and columns
_BLOCK_SCORES = 1 << 20  # about what fits in the cache


def select_top_k(
    scores: Floats, k: int, labels: Indexes | None = None
) -> tuple[NDArray[np.intp], Floats]:
    """Return each row's `k` best columns and their scores, with ties in column or label order.

    Columns are split into groups. No top score is below the kth highest of the groups' maxima,
    and few others reach it, so two vectorized passes leave little to sort.
    """
    row_count, width = scores.shape
    k = min(k, width)
    group_size = max(width // max(8 * k, 320), 1)
    group_count = width // group_size
    grouped = scores[:, : group_size * group_count].reshape(row_count, group_size, group_count)
    threshold = np.partition(grouped.max(axis=1), group_count - k, axis=1)[:, group_count - k]
    is_below = scores < np.maximum(threshold, np.finfo(scores.dtype).min)[:, None]
    is_below[np.isneginf(threshold), :k] = False  # pads a row with fewer than k finite scores
    cells = np.flatnonzero(~is_below)
    starts = np.searchsorted(cells, width * np.arange(row_count + 1))
    if labels is not None:
        cells = cells[np.argsort(cells // width << 32 | labels.take(cells))]
    counts, values = np.diff(starts), scores.take(cells)
    is_filled = np.arange(counts.max(initial=k)) < counts[:, None]
    if scores.dtype == np.float32:
        # A float's bits sort as an integer once negative ones are flipped. They are the high half
        # of a key, whose low half is the position in `cells`.
        bits, keys = (values + 0).view(np.int32), np.full(is_filled.shape, np.iinfo(np.int64).max)
        descending = (~(bits ^ (bits >> 31 & 0x7FFFFFFF))).astype(np.int64)
        keys[is_filled] = descending << 32 | np.arange(len(cells))
        top_cells = cells[np.sort(keys, axis=1)[:, :k] & 0xFFFFFFFF]
    else:
        keys = np.full(is_filled.shape, np.nan)
        keys[is_filled] = -values
        top_cells = cells[starts[:-1, None] + np.argsort(keys, axis=1, kind="stable")[:, :k]]
    return top_cells - width * np.arange(row_count)[:, None], scores.take(top_cells)


def select_sparse_top_k(matrix: csr_array, excluded: Cells, k: int) -> tuple[Indexes, Floats]:
    """Apply `select_top_k` to the stored cells of `matrix` that are not `excluded`."""
    counts, is_excluded = np.diff(matrix.indptr), np.zeros(matrix.shape, bool)
    is_filled = np.arange(counts.max(initial=k)) < counts[:, None]
    scores = np.full(is_filled.shape, -np.inf, matrix.dtype)
    columns = np.zeros(is_filled.shape, np.int32)
    scores[is_filled], columns[is_filled], is_excluded[excluded] = matrix.data, matrix.indices, True
    scores[np.take_along_axis(is_excluded, columns, 1)] = -np.inf
    top_positions, top_scores = select_top_k(scores, k, labels=columns)
    return np.take_along_axis(columns, top_positions, 1), top_scores


def select_top_unseen(
    mapper: Mapper, users: Floats, items: Floats, seen: Cells, k: int
) -> tuple[NDArray[np.intp], Floats]:
    """Return each user's `k` best rows of `items` and their scores, padded with minus infinity.

    `seen` has row numbers of `users` and of `items`, sorted by user.
    """
    block_size, shape = compute_block_size(len(items)), (len(users), k)
    top_items, top_scores = np.empty(shape, np.intp), np.empty(shape, np.float32)

    def score_block(start: int) -> None:
        rows = slice(start, start + block_size)
        scores = users[rows] @ items.T
        scores[slice_cells(seen, rows)] = -np.inf
        top_items[rows], top_scores[rows] = select_top_k(scores, k)

    list(mapper(score_block, range(0, len(users), block_size)))
    return top_items, top_scores


def select_top_items(
    mapper: Mapper, users: IndexedVectors, items: IndexedVectors, seen: Sequence[Indexes], k: int
) -> tuple[Indexes, Floats]:
    """Apply `select_top_unseen` to indexes. `seen` may be unsorted, and have other indexes too."""
    (user_idx, user_vectors), (item_idx, item_vectors) = users, items

    def find_rows(known: Indexes, queried: Indexes) -> Indexes:
        size = int(max(known.max(initial=0), queried.max(initial=0))) + 1
        return build_inverse_index(known, size)[queried]

    seen_cells = sort_cells_by_row(find_rows(user_idx, seen[0]), find_rows(item_idx, seen[1]))
    top_rows, scores = select_top_unseen(mapper, user_vectors, item_vectors, seen_cells, k)
    return item_idx[top_rows], scores


def compute_block_size(item_count: int) -> int:
    """Return as many users as fit in the cache, but enough to amortize a pass over the items."""
    return int(np.clip(_BLOCK_SCORES // max(item_count, 1), 128, 2048))


def slice_cells(cells: Cells, rows: slice) -> Cells:
    """Return the `cells`, sorted by row, that are in `rows`, with rows counted from its start."""
    selected = slice(*np.searchsorted(cells[0], np.array([rows.start, rows.stop], cells[0].dtype)))
    return cells[0][selected] - rows.start, cells[1][selected]


def sort_cells_by_row(rows: Indexes, columns: Indexes) -> Cells:
    """Return the cells sorted by row, without those whose row or column is -1."""
    is_valid = (rows >= 0) & (columns >= 0)
    rows, columns = rows[is_valid], columns[is_valid]
    order = np.argsort(rows, kind="stable")  # fast on runs that are already sorted
    return rows[order], columns[order]


def build_inverse_index(indexes: Indexes, size: int) -> Indexes:
    """Return, for each integer below `size`, its position in `indexes`, or -1."""
    positions = np.full(size, -1, np.int32)
    positions[indexes] = np.arange(len(indexes))
    return positions
