"""Moves ratings and vectors between DuckDB and NumPy, within their shared memory limit."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
import pyarrow
from numpy.typing import NDArray

from cfsql.algorithms.base import TrainingContext
from cfsql.algorithms.factors.solver import BlockedRows, Floats, Indexes, build_blocked_rows
from cfsql.algorithms.factors.top_k import IndexedVectors, build_inverse_index
from cfsql.db.arrow import build_arrow_table, register_table
from cfsql.db.connection import Connection
from cfsql.db.templates import (
    ObjectNames,
    Sql,
    TableName,
    add_column_aliases,
    render_sql,
    select_entities,
)
from cfsql.errors import CfsqlError, format_option

_BYTES_PER_RATING = 30  # the three columns, and both sides' blocks
_MIN_DUCKDB_BYTES_PER_THREAD = 64_000_000
_MIN_SQUARED_NORM = 1e-8  # of a stored vector; a well-fitted pair has an inner product near 1


@dataclass(frozen=True)
class CooMatrix:
    """A sparse matrix of users by items, in coordinate format."""

    users: Indexes
    items: Indexes
    values: Floats
    shape: tuple[int, int]

    @classmethod
    def read(cls, context: TrainingContext, path: str, /, **parameters: object) -> Self:
        """Read a query of user_idx, item_idx and a value, in batches to avoid a second copy."""
        statistics, row_count = context.statistics, 0
        columns = [np.empty(statistics.rating_count, dtype) for dtype in ("i4", "i4", "f4")]
        rows = context.workspace.con.sql(context.renderer.render(path, **parameters))
        for batch in rows.to_arrow_reader():
            for column, cells in zip(columns, batch.columns, strict=True):
                column[row_count : row_count + len(batch)] = np.from_dlpack(cells)
            row_count += len(batch)
        users, items, values = (column[:row_count] for column in columns)
        return cls(users, items, values, (statistics.user_count, statistics.item_count))

    def select_items(self, items: Indexes) -> Self:
        """Return the columns `items`, renumbered in that order."""
        columns = build_inverse_index(items, self.shape[1])[self.items]
        is_selected, shape = columns >= 0, (self.shape[0], len(items))
        return type(self)(
            self.users[is_selected], columns[is_selected], self.values[is_selected], shape
        )

    def to_dense(self, users: Indexes, items: Indexes) -> Floats:
        """Return the rows `users` and the columns `items`, with zeros where there is no entry."""
        matrix = np.zeros((len(users) + 1, len(items) + 1), np.float32)
        rows = build_inverse_index(users, self.shape[0])[self.users]
        matrix[rows, build_inverse_index(items, self.shape[1])[self.items]] = self.values
        return matrix[:-1, :-1]

    def build_side(
        self, side: int, width: int, row_mask: NDArray[np.bool_] | None = None, **options: Any
    ) -> BlockedRows:
        """Call `build_blocked_rows` for one side. `row_mask` limits its blocks, not its counts."""
        rows, columns = (self.items, self.users) if side else (self.users, self.items)
        selected, row_count = slice(None) if row_mask is None else row_mask[rows], self.shape[side]
        blocked = build_blocked_rows(
            rows[selected], columns[selected], self.values[selected], row_count, width, **options
        )
        if row_mask is None:
            return blocked
        return BlockedRows(blocked.blocks, np.bincount(rows, minlength=row_count))


def read_strengths(
    context: TrainingContext,
    damping: float,
    recency: float,
    half_life: float | None,
    ratings: str = "ratings",
) -> CooMatrix:
    """Return the strength of each pair in the table or query `ratings`, scaled to a mean of 1."""
    options = {"damping": damping, "recency": recency or None, "half_life": half_life}
    path = "algorithms/factors/strengths.sql"
    matrix = CooMatrix.read(context, path, tables={"ratings": ratings}, **options)
    if len(values := matrix.values):
        np.divide(values, np.float32(values.mean(dtype=np.float64)), out=values)
    return matrix


def read_z_scores(context: TrainingContext, ratings: str = "ratings") -> CooMatrix:
    return CooMatrix.read(context, "algorithms/factors/z_scores.sql", tables={"ratings": ratings})


def render_positions(entity_type: str) -> Sql:
    """Return a query of the `position` that seeds random draws, for each user or item `idx`."""
    entities = select_entities(entity_type)
    return render_sql("algorithms/factors/positions.sql", tables={"entities": entities})


def read_item_positions(context: TrainingContext) -> NDArray[np.int64]:
    return context.workspace.con.sql(render_positions("item")).order("idx").fetchnumpy()["position"]


def extract_vectors(rows: pyarrow.Table) -> IndexedVectors:
    """Return the first two columns of `rows`, an index and a vector, as arrays."""
    if not len(rows):  # pyarrow would import pandas to make an empty array
        return np.zeros(0, np.int32), np.zeros((0, 0), np.float32)
    indexes, factors = (column.combine_chunks() for column in rows.columns[:2])
    vectors = np.from_dlpack(factors.flatten()).reshape(len(factors), -1)
    return cast(Indexes, np.from_dlpack(indexes)), cast(Floats, vectors)


def load_previous_vectors(
    context: TrainingContext, previous: ObjectNames, table: str, entity_type: str, out: Floats
) -> None:
    """Copy the vectors in the `previous` model's `table` to their rows of `out`."""
    stored_name = previous.get_internal_name(table, context.owner)
    tables = {
        "previous": add_column_aliases(stored_name, idx=f"{entity_type}_idx"),
        "entities": select_entities(entity_type),
    }
    path = "algorithms/factors/previous_factors.sql"
    rows = context.workspace.build_relation(path, tables=tables)
    indexes, vectors = extract_vectors(rows.to_arrow_table())
    if len(indexes):
        out[indexes] = vectors


def quantize_vectors(vectors: np.ndarray) -> Floats:
    """Round each vector to multiples of a power of two, such that its norm is under 2^12 of them.

    By Cauchy-Schwarz, every partial sum of an inner product is then an integer multiple under
    2^24, which a float holds exactly. So SQL and BLAS get the same score in any order of addition.
    A score changes by about 1e-4 times the product of the norms.
    """
    _, exponents = np.frexp(1.01 * np.linalg.norm(vectors, axis=-1, keepdims=True))
    steps = np.ldexp(np.ones(1, vectors.dtype), exponents - 12)
    return np.floor(vectors / steps + 0.5) * steps


def build_vector_table(entity_type: str, vectors: Floats) -> pyarrow.Table:
    """Return a table of <entity_type>_idx and factors.

    A vector that has shrunk to about zero is noise. It is omitted, so that a fallback scores.
    """
    (indexes,) = np.nonzero(np.vecdot(vectors, vectors) > _MIN_SQUARED_NORM)
    index_column = {f"{entity_type}_idx": indexes.astype(np.int32)}
    return build_arrow_table(**index_column, factors=vectors[indexes])


def persist_vectors(
    context: TrainingContext, name: str, entity_type: str, vectors: Floats
) -> TableName:
    with disable_compression(context.workspace.con):
        return persist_arrow_table(context, name, build_vector_table(entity_type, vectors))


def persist_arrow_table(context: TrainingContext, name: str, rows: pyarrow.Table) -> TableName:
    with register_table(context.workspace.con, "arrow_rows", rows):
        return context.persist_query(name, "SELECT * FROM arrow_rows")


@contextmanager
def disable_compression(con: Connection) -> Iterator[None]:
    """Write tables uncompressed. Vectors do not compress, and scan faster this way."""
    con.execute("SET force_compression = 'uncompressed'")
    yield
    con.execute("RESET force_compression")


def estimate_memory_bytes(context: TrainingContext, width: int) -> int:
    """Return the bytes that NumPy needs for the ratings and for vectors of length `width`."""
    statistics = context.statistics
    vector_count = statistics.user_count + statistics.item_count
    return _BYTES_PER_RATING * statistics.rating_count + 8 * width * vector_count


@contextmanager
def reserve_memory(context: TrainingContext, byte_count: int, hint: str) -> Iterator[None]:
    """Lower DuckDB's memory limit while NumPy holds `byte_count` bytes, or raise with `hint`."""
    workspace, limit = context.workspace, context.workspace.memory_bytes
    if byte_count > limit:
        raise CfsqlError(
            f"Training needs about {byte_count / 1e9:.3g} GB of memory, and the limit is"
            f" {limit / 1e9:.3g} GB.\nRaise {format_option('memory_limit')}, or {hint}."
        )
    remaining = min(
        max(limit - byte_count, _MIN_DUCKDB_BYTES_PER_THREAD * workspace.threads), limit
    )
    workspace.con.execute(f"SET memory_limit = '{remaining}B'")
    yield
    workspace.con.execute(f"SET memory_limit = '{limit}B'")
