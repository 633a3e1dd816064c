"""Ranking ALS beside implicit and irspack, on one loss (see peers.py).

The peers run 10 iterations from a sparse matrix. cfsql runs from its ratings table to its stored
vectors, including the UDF, with the fewest iterations that come within 0.2% of the better peer's loss.
`lists_seconds` is the time for every user's top 10.
"""

from typing import Any

import numpy as np

from benchmarks import peers
from benchmarks.harness import (
    THREADS,
    compute_ndcg,
    get_split_directory,
    measure_median,
    run_isolated,
)
from benchmarks.trial import open_trial

CASES = [("ml-1m", 64), ("gowalla", 64), ("10m", 64), ("ml-1m", 16), ("ml-1m", 256)]


def run() -> list[dict[str, Any]]:
    rows = []
    for name, factors in CASES:
        peer_rows = [
            run_isolated(_measure_peer, peer, name, factors) for peer in peers.FIT_FUNCTIONS
        ]
        target_loss = 1.002 * min(row["loss"] for row in peer_rows)
        rows += [
            {"data": name, "factors": factors} | row
            for row in (*peer_rows, run_isolated(_measure_cfsql, name, factors, target_loss))
        ]
    return rows


def _measure_peer(peer: str, name: str, factors: int) -> dict[str, Any]:
    matrix = peers.read_matrix(get_split_directory(name) / "train.parquet")
    peers.FIT_FUNCTIONS[peer](matrix.seen[:50], 4, THREADS)  # so that imports are not timed
    seconds, model = measure_median(
        lambda: peers.FIT_FUNCTIONS[peer](matrix.seen, factors, THREADS)
    )
    lists_seconds, lists = measure_median(
        lambda: peers.recommend_top_10(peer, model, matrix, THREADS)
    )
    if peer == "implicit":
        users, items = model.user_factors, model.item_factors
    else:
        users, items = model.get_user_embedding(), model.get_item_embedding()
    row = {"contender": peer, "iterations": peers.ITERATIONS, "seconds": seconds}
    return row | {
        "loss": _compute_loss(matrix, users, items),
        "lists_seconds": lists_seconds,
        "ndcg": compute_ndcg(lists, name),
    }


def _measure_cfsql(name: str, factors: int, target_loss: float) -> dict[str, Any]:
    matrix = peers.read_matrix(get_split_directory(name) / "train.parquet")
    options = {"algorithm": "als", "factors": factors}
    options |= {"alpha": peers.ALPHA, "regularization": peers.PENALTY}
    with open_trial(name, feedback="binary") as trial:
        for iterations in range(4, 30):
            model = trial.open_model(trial.fit(iterations=iterations, **options))
            users, items = (
                _read_vectors(model, "user", matrix.user_ids),
                _read_vectors(model, "item", matrix.item_ids),
            )
            if (loss := _compute_loss(matrix, users, items)) <= target_loss:
                break
        lists_seconds, lists = measure_median(lambda: model.recommend_all().to_arrow_table())
        seconds = trial.measure_fit(iterations=iterations, **options)
    row = {"contender": "cfsql", "iterations": iterations, "seconds": seconds, "loss": loss}
    return row | {"lists_seconds": lists_seconds, "ndcg": compute_ndcg(lists, name)}


def _read_vectors(model: Any, entity_type: str, ids: np.ndarray) -> np.ndarray:
    """Return the vectors of `ids`, in order. One that the model omitted as negligible is zero."""
    table = model.view(f"{entity_type}_factors").to_arrow_table()
    stored = dict(
        zip(table[f"{entity_type}_id"].to_pylist(), table["factors"].to_numpy(), strict=True)
    )
    zero = np.zeros(table["factors"].type.list_size, np.float32)
    return np.stack([stored.get(id_, zero) for id_ in ids.tolist()])


def _compute_loss(matrix: peers.Matrix, users: np.ndarray, items: np.ndarray) -> float:
    """Return the loss per rating, so that data sets are comparable."""
    rows, columns = matrix.seen.nonzero()
    parts = (slice(start, start + 20_000) for start in range(0, len(rows), 20_000))
    seen = np.concatenate(
        [np.vecdot(users[rows[part]], items[columns[part]]) for part in parts]
    ).astype(float)
    users, items = users.astype(float), items.astype(float)
    all_pairs_loss = np.sum((users.T @ users) * (items.T @ items))
    correction = np.sum((1 + peers.ALPHA) * (1 - seen) ** 2 - seen**2)
    return float(
        all_pairs_loss + correction + peers.PENALTY * (np.sum(users**2) + np.sum(items**2))
    ) / len(seen)
