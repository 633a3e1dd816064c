"""The batch scorer: any algorithm's top items for many users, on BLAS and SciPy.

It computes the same scores as sql/serving/scores, but only supplies candidates: SQL applies the
rules to them (see sql/serving/calls/recommend_from.sql).
"""

from typing import Any

import numpy as np
import pyarrow

from cfsql.algorithms.blend import ApproximateScores, BlendProduct
from cfsql.algorithms.factors.solver import Indexes
from cfsql.algorithms.factors.top_k import (
    Cells,
    compute_block_size,
    select_sparse_top_k,
    select_top_k,
    slice_cells,
    sort_cells_by_row,
)
from cfsql.algorithms.popular import build_popularity_signal
from cfsql.algorithms.products import FeatureProducts, ItemColumns, fetch_arrays, open_requests
from cfsql.algorithms.signals import Score
from cfsql.db.arrow import build_arrow_table
from cfsql.db.connection import Connection, Relation
from cfsql.db.threads import open_thread_pool
from cfsql.manifest import Manifest
from cfsql.serving.migration import build_scoring_names

_MAX_POPULAR_ITEMS = 1000  # these fill nearly every list by popularity; SQL scores the rest


class BatchScorer:
    """Its columns are the items in id order, so that a tie broken by column is broken by id."""

    def __init__(
        self, con: Connection, manifest: Manifest, eligible: Indexes | None = None
    ) -> None:
        algorithm = manifest.restore_algorithm()
        self.con = con
        self.sql = algorithm.create_renderer(build_scoring_names(manifest), manifest.statistics)
        score = algorithm.build_score(self.sql)
        self.tier = 1 if score else 2 + bool(manifest.cold_start)
        self.score = score or Score([build_popularity_signal(self.sql)])
        items, popularities = fetch_arrays(
            con.sql(self.sql.render("serving/batch_scorer.sql#items"))
        )
        selected = np.flatnonzero(np.isin(items, items if eligible is None else eligible))
        if not score:
            best = np.argsort(-popularities[selected], kind="stable")[:_MAX_POPULAR_ITEMS]
            selected = selected[np.sort(best)]
        self.columns = ItemColumns(items[selected], len(items))
        self.product = (
            BlendProduct(con, self.score, self.columns)
            if self.score.weights
            else FeatureProducts(con, self.score.signals, self.columns)
        )

    def select_top_items(self, rows: Relation, n: int, *, hide_seen: bool) -> pyarrow.Table:
        """Return request, rank, item_idx, tier and score for each request with `n` scored items.

        `rows` are as `Requests` describes them.
        """
        if len(self.columns) < n:
            return _build_rows(np.zeros(0, int), np.zeros((0, 1), np.int32), np.zeros(0), self.tier)
        with open_requests(self.con, rows, self.sql, self.score.signals) as requests:
            matrices = self.product.prepare_matrices(requests)
            seen = requests.read(self.sql.render("serving/batch_scorer.sql#seen"))
            seen_rows, seen_items = fetch_arrays(seen if hide_seen else seen.limit(0))
        seen_cells = sort_cells_by_row(seen_rows, self.columns.find_columns(seen_items))
        size = compute_block_size(len(self.columns))

        def score_block(start: int) -> pyarrow.Table:
            rows = slice(start, start + size)
            best, values = _select_top_columns(
                *matrices(rows), hidden=slice_cells(seen_cells, rows), n=n
            )
            (full,) = np.nonzero(np.isfinite(values[:, -1]))
            return _build_rows(
                start + 1 + full, self.columns.items[best[full]], values[full], self.tier
            )

        ((threads,),) = self.con.sql("SELECT current_setting('threads')").fetchall()
        with open_thread_pool(threads) as pool:
            return pyarrow.concat_tables(
                pool.map(score_block, range(0, max(requests.count, 1), size))
            )


def _select_top_columns(block: Any, *, hidden: Cells, n: int) -> tuple[np.ndarray, np.ndarray]:
    match block:
        case ApproximateScores():
            block.scores[hidden] = -np.inf
            return block.select_top_k(n)
        case np.ndarray():
            block[hidden] = -np.inf
            return select_top_k(block, n)
    return select_sparse_top_k(block, hidden, n)


def _build_rows(
    requests: np.ndarray, items: Indexes, scores: np.ndarray, tier: int
) -> pyarrow.Table:
    n = items.shape[1]
    return build_arrow_table(
        request=np.repeat(requests, n),
        rank=np.tile(np.arange(1, n + 1, dtype=np.int32), len(requests)),
        item_idx=items.ravel(),
        tier=np.full(items.size, tier, np.int8),
        score=scores.ravel(),
    )
