"""Reads an embedding column, and turns it into terms (see content/embeddings.sql)."""

import numpy as np
import pyarrow

from cfsql.algorithms.base import Embeddings, TrainingContext
from cfsql.algorithms.factors.top_k import select_top_k
from cfsql.algorithms.factors.transfer import extract_vectors, reserve_memory
from cfsql.db.arrow import build_arrow_table, register_table
from cfsql.db.templates import TableName
from cfsql.db.threads import ThreadPool, open_thread_pool
from cfsql.db.workspace import Workspace

# An embedding's terms are its nearest centroids. More centroids tell near neighbors apart better,
# and relate fewer items. The maximum keeps the cost linear in the catalog.
_CENTROIDS_PER_ROOT, _MAX_CENTROIDS = 2, 512  # times the square root of the number of vectors
_TERMS_PER_EMBEDDING = 12  # leaves most of a profile's 64 terms to the other columns
_SAMPLES_PER_CENTROID, _KMEANS_ITERATIONS = 32, 6  # centroids need only cover the vectors
_BLOCK_ROWS = 2048  # in single precision at a time, for each thread
_MIN_CENTERED_LENGTH = 1e-3  # below it, a unit vector differs from the mean only by rounding


def read_embeddings(context: TrainingContext, values: str, row_count: int) -> Embeddings:
    """Return the vectors of the query `values`, which has idx and value, as `row_count` rows."""
    workspace, tables = context.workspace, {"attribute": values}
    path = "algorithms/content/embeddings.sql#width"
    width = workspace.fetch_row(path, tables=tables)["width"] or 0
    with reserve_memory(context, 2 * row_count * width, "use shorter embeddings"):
        embeddings = np.zeros((row_count, width), np.float16)
        path = "algorithms/content/embeddings.sql#vectors"
        rows = workspace.build_relation(path, tables=tables, width=width)
        for batch in rows.to_arrow_reader(_BLOCK_ROWS):
            indexes, vectors = extract_vectors(pyarrow.Table.from_batches([batch]))
            embeddings[indexes] = _normalize_rows(vectors)
    _center_in_place(embeddings)
    return embeddings


def _center_in_place(embeddings: Embeddings) -> None:
    """Remove the direction that all embeddings share, which would make any two of them similar."""
    (present,) = np.nonzero(embeddings.any(axis=1))
    mean = (embeddings.sum(axis=0, dtype=np.float64) / max(len(present), 1)).astype(np.float32)
    for rows in _split_rows(present):
        embeddings[rows] = _normalize_rows(embeddings[rows] - mean, _MIN_CENTERED_LENGTH)


def append_centroid_terms(
    workspace: Workspace, terms: TableName, embeddings: Embeddings, field: int
) -> None:
    """Append each vector's nearest centroids to `terms`, as those of the column number `field`."""
    present = np.flatnonzero(embeddings.any(axis=1)).astype(np.int32)
    if not len(present):
        return
    count = min(round(_CENTROIDS_PER_ROOT * len(present) ** 0.5), _MAX_CENTROIDS)
    shuffled = np.random.default_rng(workspace.seed).permutation(present)
    sample = embeddings[shuffled[: _SAMPLES_PER_CENTROID * count]].astype(np.float32)
    with open_thread_pool(workspace.threads) as pool:
        centroids = _fit_centroids(pool, sample, count)
        nearest, cosines = _find_nearest(pool, embeddings, centroids, _TERMS_PER_EMBEDDING + 1)
    rows = build_arrow_table(idx=present, centroids=nearest[present], cosines=cosines[present])
    with register_table(workspace.con, "nearest_centroids", rows):
        path = "algorithms/content/embeddings.sql#terms"
        workspace.append_rows(terms, path, field=field, term_count=_TERMS_PER_EMBEDDING)


def _normalize_rows(vectors: np.ndarray, min_length: float = 0) -> np.ndarray:
    """Return `vectors` scaled to length 1, with zeros for those no longer than `min_length`."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.where(lengths > min_length, lengths, np.inf)


def _split_rows(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, 1 + len(rows) // _BLOCK_ROWS)


def _fit_centroids(pool: ThreadPool, vectors: np.ndarray, count: int) -> np.ndarray:
    """Return at most `count` unit centroids of the shuffled `vectors`, by spherical k-means."""
    # Equal centroids would tie as an item's nearest ones, and so all get the weight 0.
    distinct = {vector.tobytes(): row for row, vector in enumerate(vectors)}
    centroids = vectors[list(distinct.values())[:count]]
    for _ in range(_KMEANS_ITERATIONS):
        nearest, _ = _find_nearest(pool, vectors, centroids, 1)
        sums = [vectors[nearest[:, 0] == index].sum(axis=0) for index in range(len(centroids))]
        centroids = _normalize_rows(np.array(sums))
    return centroids


def _find_nearest(
    pool: ThreadPool, vectors: np.ndarray, centroids: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indexes of each vector's `count` nearest centroids, and its cosines with them."""
    results = pool.map(lambda block: select_top_k(block @ centroids.T, count), _split_rows(vectors))
    nearest, cosines = zip(*results, strict=True)
    return np.concatenate(nearest), np.concatenate(cosines)
