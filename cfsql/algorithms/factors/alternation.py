"""Alternating least squares on one machine. Each half-step is a SQL query over a NumPy UDF."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow
from duckdb.func import PythonUDFType
from numpy.typing import NDArray

from cfsql.algorithms.factors.objectives import ITEMS, USERS, HalfStep, Objective
from cfsql.algorithms.factors.solver import (
    BlockedRows,
    Floats,
    GatheredVectors,
    Indexes,
    RowBlock,
    allocate_aligned,
    compute_eigenbasis,
)
from cfsql.algorithms.factors.transfer import CooMatrix
from cfsql.db.arrow import build_arrow_array
from cfsql.db.templates import render_sql
from cfsql.db.threads import ThreadPool, open_thread_pool
from cfsql.db.workspace import Workspace
from cfsql.errors import CfsqlError, format_option

Sides = tuple[BlockedRows, BlockedRows]  # the ratings by user, and by item
# The users' vectors and the items'. Each array ends in a row of zeros, which padding points at.
Vectors = tuple[Floats, Floats]
# Returns a block's new vectors, from the current ones and the other side's vector for each cell.
BlockSolver = Callable[[RowBlock, Floats, GatheredVectors], Floats]
_CHUNK_ROWS = 2048  # constant, so that sums do not depend on the number of threads
_INITIALIZATION_ROWS = 512  # at a time, so that intermediate arrays stay in the cache
_OVER_RELAXATION = 1.45  # halves the iterations; any value under 2 still lowers the loss


@dataclass(frozen=True)
class _BufferedGather:
    """Gathers vectors into a reused thread-local buffer, to avoid page faults."""

    vectors: Floats
    columns: Indexes
    storage: threading.local

    def __getitem__(self, rows: slice) -> Floats:
        cells = self.columns[rows]
        size, buffer = cells.size * self.vectors.shape[1], getattr(self.storage, "buffer", ())
        if len(buffer) < size:
            buffer = self.storage.buffer = allocate_aligned(1, size)[0]
        out = np.reshape(buffer[:size], (*cells.shape, -1))
        return self.vectors.take(cells, axis=0, out=out, mode="wrap")


class SolverPool:
    """Solves the blocks of a half-step on a thread pool, behind the UDF `solve_blocks`."""

    def __init__(self, workspace: Workspace, thread_pool: ThreadPool) -> None:
        self.workspace, self.map = workspace, thread_pool.map
        self._solve_block: Callable[[int], float] = float
        self._error: BaseException | None = None
        self._thread_storage = threading.local()
        self._prepared_block_counts: set[int] = set()

    @contextmanager
    def pin_to_thread(self) -> Iterator[None]:
        """Run the UDF on the calling thread, which would otherwise poll for it and hold the GIL."""
        self.workspace.con.execute("SET threads = 1")
        try:
            yield
        finally:
            self.workspace.con.execute(f"SET threads = {self.workspace.threads}")

    def run_half_step(
        self, ratings: BlockedRows, vectors: Floats, fixed: Floats, solver: BlockSolver
    ) -> None:
        """Replace the `vectors` of each block's rows with the result of `solver`."""

        def solve_block(index: int) -> float:
            block = ratings.blocks[index]
            gathered = _BufferedGather(fixed, block.columns, self._thread_storage)
            vectors[block.rows] = solved = solver(block, vectors.take(block.rows, axis=0), gathered)
            return float(np.vdot(solved, solved))

        self._solve_block = solve_block
        statement = self._prepare_statement(len(ratings.blocks))
        ((is_finite,),) = self.workspace.con.execute(statement).fetchall()
        if self._error:
            raise self._error
        if not is_finite:
            raise CfsqlError(format_divergence_message())

    def solve_blocks(self, indexes: pyarrow.Array) -> pyarrow.Array:
        """Run as the UDF. Errors are deferred, since DuckDB would wrap Ctrl-C or a MemoryError."""
        try:
            if not self._error:
                return build_arrow_array(np.array(self.map(self._solve_block, indexes.to_pylist())))
        except BaseException as error:
            self._error = error
        return build_arrow_array(np.full(len(indexes), np.inf))

    def compute_gram(self, vectors: Floats) -> NDArray[np.float64]:
        """Return Σ v vᵀ."""
        grams = self.map(lambda rows: vectors[rows].T @ vectors[rows], _split_rows(len(vectors)))
        return np.sum(grams, axis=0, dtype=np.float64)

    def _prepare_statement(self, block_count: int) -> str:
        """Plan the query once for each `block_count`, since the other cores idle meanwhile."""
        if block_count not in self._prepared_block_counts:
            query = render_sql("algorithms/factors/half_step.sql", block_count=block_count)
            self.workspace.con.execute(f"PREPARE half_step_{block_count} AS {query}")
            self._prepared_block_counts.add(block_count)
        return f"EXECUTE half_step_{block_count}"


@contextmanager
def open_solver_pool(workspace: Workspace) -> Iterator[SolverPool]:
    with open_thread_pool(workspace.threads) as thread_pool:
        pool = SolverPool(workspace, thread_pool)
        workspace.con.create_function(
            "solve_blocks",
            pool.solve_blocks,
            ["BIGINT"],
            "DOUBLE",
            type=PythonUDFType.ARROW,
            side_effects=True,
        )
        try:
            yield pool
        finally:
            workspace.con.remove_function("solve_blocks")


def format_divergence_message() -> str:
    return (
        "Training diverged: the factors are no longer finite, so no model was written.\n"
        f"Raise {format_option('regularization')}, lower {format_option('alpha')}, or rescale"
        " extreme values."
    )


def build_schedule(iterations: int) -> list[tuple[int, float]]:
    """Return each half-step's side and relaxation.

    Users are solved first, from zero, and last, to match the final items. The half-steps in between
    overshoot, since the other side is about to move in the same direction.
    """
    sides = [USERS] + [ITEMS, USERS] * iterations
    return [
        (side, _OVER_RELAXATION if 1 < index < len(sides) - 1 else 1.0)
        for index, side in enumerate(sides)
    ]


def build_sides(
    pool: SolverPool,
    matrix: CooMatrix,
    width: int,
    row_masks: Sequence[NDArray[np.bool_] | None] = (None, None),
    steps: int = 1,
) -> Sides:
    """Return both sides' blocks, sized for `steps` steps of conjugate gradients."""
    tile_count = 4 if steps == 1 else 1  # the later steps read a whole block
    build_side = partial(matrix.build_side, tile_count=tile_count, mapper=pool.map)
    users, items = pool.map(build_side, (USERS, ITEMS), (width, width), row_masks)
    return users, items


def initialize_vectors(
    objective: Objective,
    sides: Sides,
    item_positions: NDArray[np.int64],
    seed: int,
    warm_start: Vectors | None = None,
) -> Vectors:
    """Return initial vectors, whose leading coordinates are `warm_start`. Empty rows are zero."""

    def initialize_side(side: int, positions: NDArray[np.int64]) -> Floats:
        vectors = allocate_aligned(len(positions) + 1, objective.width)
        (rated,) = np.nonzero(sides[side].counts)
        for rows in np.split(rated, range(_INITIALIZATION_ROWS, len(rated), _INITIALIZATION_ROWS)):
            vectors[rows] = objective.create_initial_vectors(side, positions[rows], seed)
        if warm_start:
            vectors[:, : warm_start[side].shape[1]] = warm_start[side]
        return vectors

    users = initialize_side(USERS, np.arange(len(sides[USERS].counts)))
    return users, initialize_side(ITEMS, item_positions)


def run_half_steps(
    pool: SolverPool,
    objective: Objective,
    sides: Sides,
    vectors: Vectors,
    schedule: Iterable[tuple[int, float]],
    steps: int = 1,
) -> Vectors:
    """Improve `vectors` in place by the half-steps of `schedule`, and return them."""
    with pool.pin_to_thread():
        for side, relaxation in schedule:
            half_step = begin_half_step(pool, objective, sides, vectors, side, steps)
            solver = partial(objective.improve_block, replace(half_step, relaxation=relaxation))
            pool.run_half_step(sides[side], vectors[side], vectors[1 - side], solver)
    return vectors


def begin_half_step(
    pool: SolverPool, objective: Objective, sides: Sides, vectors: Vectors, side: int, steps: int
) -> HalfStep:
    """Compute what the rows share. It may rotate both sides, which changes no inner product."""
    eigenvalues, rotation = np.zeros(objective.width, np.float32), None
    if objective.uses_eigenbasis:
        eigenvalues, rotation = compute_eigenbasis(pool.compute_gram(vectors[1 - side]))
    fractions = sides[1 - side].count_fractions

    def rotate_chunk(chunk_side: int, rows: slice) -> Floats:
        """Rotate `rows` in place, and return their term of the fixed side's mean square."""
        chunk = vectors[chunk_side][:-1][rows]
        if rotation is not None:
            chunk[:] = chunk @ rotation
        if chunk_side == side:
            return np.zeros_like(eigenvalues)
        return fractions[rows] @ np.square(chunk)

    chunks = [
        (each, rows) for each in (USERS, ITEMS) for rows in _split_rows(len(sides[each].counts))
    ]
    mean_square = np.sum(pool.map(rotate_chunk, *zip(*chunks, strict=True)), axis=0)
    return HalfStep(side, sides[side].mean_rating_count, eigenvalues, mean_square, steps)


def _split_rows(row_count: int) -> list[slice]:
    return [slice(start, start + _CHUNK_ROWS) for start in range(0, row_count, _CHUNK_ROWS)]
