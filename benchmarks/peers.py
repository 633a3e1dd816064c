"""The peers' ranking ALS, each set up to minimize the same loss as cfsql does on binary data:

Σ_all pairs c (p - x·y)² + λ (|X|² + |Y|²),    with p = 1 and c = 1 + α for a pair that is seen
"""

import io
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow
import pyarrow.parquet
import scipy.sparse

ALPHA, PENALTY, ITERATIONS = 4.0, 30.0, 10


class Matrix(NamedTuple):
    seen: Any  # a CSR matrix of ones
    user_ids: np.ndarray
    item_ids: np.ndarray


def read_matrix(path: str | Path) -> Matrix:
    table = pyarrow.parquet.read_table(path, columns=["user_id", "item_id"])
    users, items = (column.combine_chunks().dictionary_encode() for column in table.columns)
    cells = (users.indices.to_numpy(), items.indices.to_numpy())
    seen = scipy.sparse.csr_matrix((np.ones(len(table), np.float32), cells))
    return Matrix(seen, *(ids.dictionary.to_numpy(zero_copy_only=False) for ids in (users, items)))


def fit_implicit(seen: Any, factors: int, threads: int) -> Any:
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):  # as implicit recommends
        options = {"iterations": ITERATIONS, "num_threads": threads, "random_state": 0}
        model = AlternatingLeastSquares(factors, PENALTY, 1 + ALPHA, **options)
        model.fit(seen, show_progress=False)
    return model


def fit_irspack(seen: Any, factors: int, threads: int, iterations: int = ITERATIONS) -> Any:
    from irspack import IALSRecommender

    scaled_options = {"alpha0": 1 / ALPHA, "reg": PENALTY / ALPHA, "nu": 0, "loss_type": "ORIGINAL"}
    model = IALSRecommender(
        seen, factors, train_epochs=iterations, n_threads=threads, **scaled_options
    )
    with redirect_stdout(io.StringIO()):  # its progress bar
        return model.learn()


def recommend_top_10(peer: str, model: Any, matrix: Matrix, threads: int) -> pyarrow.Table:
    """Return every user's top 10, by the peer's fastest method."""
    users = np.arange(len(matrix.user_ids))
    if peer == "implicit":
        top_items, _ = model.recommend(users, matrix.seen, N=10)
    else:
        from irspack.utils._util_cpp import retrieve_recommend_from_score_f32 as retrieve

        blocks = (
            model.get_score_remove_seen_block(start, min(start + 2048, len(users)))
            for start in range(0, len(users), 2048)
        )
        top_items = np.array(
            [[i for i, _ in row] for block in blocks for row in retrieve(block, [], 10, threads)]
        )
    lists = {
        "user_id": np.repeat(matrix.user_ids, 10),
        "item_id": matrix.item_ids[top_items.ravel()],
    }
    return pyarrow.table(lists | {"rank": np.tile(np.arange(1, 11), len(users))})


FIT_FUNCTIONS = {"implicit": fit_implicit, "irspack": fit_irspack}
