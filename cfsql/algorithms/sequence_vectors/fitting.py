"""Fits the sequence vectors, from those of ALS or from an earlier fit, and stores them.

The rows of its matrices are the rated items, in the order of sql/algorithms/factors/positions.sql.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cfsql.algorithms.base import TrainingContext
from cfsql.algorithms.factors.solver import Floats, Indexes
from cfsql.algorithms.factors.top_k import build_inverse_index
from cfsql.algorithms.factors.transfer import (
    disable_compression,
    extract_vectors,
    persist_vectors,
    quantize_vectors,
    render_positions,
)
from cfsql.algorithms.products import fetch_arrays
from cfsql.algorithms.sequence_vectors.descent import (
    Events,
    Examples,
    Parameters,
    normalize_rows,
    run_descent,
)
from cfsql.db.templates import ENTITY_TYPES, ObjectNames, TableName, render_sql
from cfsql.db.threads import open_thread_pool

_TABLES = ("sequence_inputs", "sequence_outputs")
_MAX_WIDTH = 128  # the time of a step grows with the width, and the quality hardly does
_MAX_EVENTS = 2_000_000  # bounds the memory
# The most examples in a first fit. The vectors of a small catalog converge sooner.
_EXAMPLES_PER_ITEM, _EXAMPLE_LIMITS = 35, (600_000, 1_100_000)
_EPOCH_COUNT = 4
_WARM_START_DIVISOR = 2  # of the epochs and of the examples
_MIN_SQUARES = 1e-6  # Adagrad's initial sum
# These make regressions on few items solvable. The matrix must not drift over many updates.
_VECTOR_RIDGE, _MATRIX_RIDGE = 1e-3, 1e-8


@dataclass(frozen=True)
class WarmStart:
    """The stored vectors of an earlier fit."""

    items: Indexes
    inputs: Floats
    outputs: Floats
    is_update: bool  # if so, only the events of the update's users and items are targets

    @classmethod
    def read(cls, context: TrainingContext, names: ObjectNames, *, is_update: bool) -> Self:
        inputs, outputs = (names.get_internal_name(name, context.owner) for name in _TABLES)
        path, tables = (
            "algorithms/sequence_vectors/stored.sql",
            {"inputs": inputs, "outputs": outputs},
        )
        rows = context.workspace.build_relation(path, tables=tables).to_arrow_table()
        items, input_vectors = extract_vectors(rows.select([0, 1]))
        return cls(items, input_vectors, extract_vectors(rows.select([0, 2]))[1], is_update)


def fit_sequence_vectors(
    context: TrainingContext, ordered_events: TableName, start: WarmStart | None
) -> None:
    """Persist sequence_inputs and sequence_outputs. The ranking vectors of ALS must be stored."""
    workspace = context.workspace
    positions = {f"{each}_positions": render_positions(each) for each in ENTITY_TYPES}
    path = "algorithms/sequence_vectors/examples.sql#items"
    items, user_counts = fetch_arrays(workspace.build_relation(path, tables=positions))
    rows = build_inverse_index(items, context.statistics.item_count)
    is_update = bool(start and start.is_update)
    targets = render_sql(
        "algorithms/sequence_vectors/examples.sql#changed_events"
        if is_update
        else "algorithms/sequence_vectors/examples.sql#all_events",
        events=ordered_events,
    )
    sample = workspace.build_relation(
        "algorithms/sequence_vectors/examples.sql#sample",
        tables=positions | {"flagged_events": targets},
        max_events=_MAX_EVENTS,
    )
    examples = Examples(Events(*fetch_arrays(sample)))
    max_count = int(np.clip(_EXAMPLES_PER_ITEM * len(items), *_EXAMPLE_LIMITS))
    with open_thread_pool(1):  # on one thread, BLAS always adds in the same order
        als_vectors = _read_als_vectors(context, rows, len(items))
        if start and len(start.items):
            parameters = _resume_parameters(als_vectors, start, rows, user_counts)
            divisor = _WARM_START_DIVISOR
        else:
            parameters, divisor = _initialize_parameters(als_vectors), 1
        del als_vectors
        is_candidate = parameters.vectors.any(axis=1)
        is_candidate[examples.events.items] = True
        random = np.random.default_rng(workspace.seed)
        drawn = examples.draw_targets(_EPOCH_COUNT // divisor, max_count // divisor, random)
        run_descent(parameters, examples, drawn, np.sqrt(user_counts) * is_candidate, random)
        outputs = np.zeros((len(rows), len(parameters.matrix)), np.float32)
        outputs[items] = quantize_vectors(parameters.vectors)
        for name, vectors in zip(_TABLES, (outputs @ parameters.matrix, outputs), strict=True):
            persist_vectors(context, name, "item", vectors)


def reuse_sequence_vectors(context: TrainingContext, previous: ObjectNames) -> None:
    with disable_compression(context.workspace.con):
        for name in _TABLES:
            context.reuse_table(previous, name)


def _read_als_vectors(context: TrainingContext, rows: Indexes, row_count: int) -> Floats:
    """Return the unit vectors of ALS, with zeros for an item that has none."""
    stored = context.workspace.con.table("item_factors").to_arrow_table()
    items, vectors = extract_vectors(stored)
    result = np.zeros((row_count + 1, stored.schema[1].type.list_size), np.float32)
    if len(items):
        result[rows[items]] = normalize_rows(vectors)
    return result[:-1]


def _initialize_parameters(als_vectors: Floats) -> Parameters:
    """Start from the principal components of `als_vectors`, which it centers in place."""
    has_vector = als_vectors.any(axis=1, keepdims=True)
    mean = als_vectors.sum(axis=0) / max(int(has_vector.sum()), 1)
    np.subtract(als_vectors, mean, out=als_vectors, where=has_vector)
    components = np.linalg.eigh(als_vectors.T @ als_vectors).eigenvectors[:, -_MAX_WIDTH:]
    return Parameters(
        vectors=normalize_rows(als_vectors @ components),
        matrix=np.eye(components.shape[1], dtype=np.float32),
        vector_squares=np.full(len(als_vectors), _MIN_SQUARES, np.float32),
        matrix_squares=np.full(1, _MIN_SQUARES, np.float32),
    )


def _resume_parameters(
    als_vectors: Floats, start: WarmStart, rows: Indexes, user_counts: np.ndarray
) -> Parameters:
    """Continue from `start`. The vector of another item is predicted from its vector of ALS."""
    is_rated = rows[start.items] >= 0
    known, outputs = rows[start.items[is_rated]], start.outputs[is_rated]
    vectors = normalize_rows(als_vectors @ _solve_ridge(als_vectors[known], outputs, _VECTOR_RIDGE))
    vectors[known] = outputs
    # An epoch adds about 1 to an item's sum for each of its users.
    vector_squares = np.full(len(vectors), _MIN_SQUARES, np.float32)
    vector_squares[known] = user_counts[known]
    change = _solve_ridge(start.outputs.astype(float), start.inputs - start.outputs, _MATRIX_RIDGE)
    matrix = np.eye(len(change), dtype=np.float32) + change
    return Parameters(vectors, matrix, vector_squares, np.full(1, np.inf, np.float32))


def _solve_ridge(features: np.ndarray, targets: Floats, ridge: float) -> Floats:
    """Return the matrix M that minimizes |features M - targets|² + ridge |M|²."""
    gram = features.T @ features + ridge * np.eye(features.shape[1])
    return np.linalg.solve(gram, features.T @ targets).astype(np.float32)
