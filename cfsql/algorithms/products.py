"""Computes features for many requests on BLAS or SciPy, with the results of sql/serving/scores."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
lazy from scipy.sparse import csr_array

from cfsql.algorithms.base import TrainingContext
from cfsql.algorithms.factors.solver import Indexes
from cfsql.algorithms.factors.top_k import build_inverse_index
from cfsql.algorithms.factors.transfer import extract_vectors, quantize_vectors
from cfsql.algorithms.signals import (
    DenseSignal,
    Feature,
    ModelRenderer,
    Signal,
    find_timeline,
    render_history,
    render_recent_list,
)
from cfsql.db.arrow import register_table
from cfsql.db.connection import Connection, Relation, query_relation
from cfsql.db.templates import prepend_ctes

# Returns, for a slice of the requests, each feature's matrix of requests by item columns. A missing
# score is minus infinity in a dense matrix, and absent from a sparse one.
MatrixFunction = Callable[[slice], list[Any]]
_SPARSE_COST_RATIO = 8  # the time of a term in a sparse product, over that in a dense one


@dataclass(frozen=True)
class Requests:
    """Rows of request, user_idx and recent, where `request` counts from 1."""

    rows: Relation
    count: int
    renderer: ModelRenderer
    history: str  # a query or a table

    def read(self, query: str) -> Relation:
        """Run a query that reads cfsql_requests or cfsql_history."""
        query = prepend_ctes({"cfsql_history": self.history}, query)
        return query_relation(self.rows, "cfsql_requests", query)


@contextmanager
def open_requests(
    con: Connection, rows: Relation, renderer: ModelRenderer, signals: list[Signal]
) -> Iterator[Requests]:
    """Yield `rows` as requests. A history that needs aggregating is computed once."""
    ((count, recent_count),) = rows.aggregate("count(*), count(recent)").fetchall()
    recent = render_recent_list(renderer, "cfsql_requests") if recent_count else None
    history = render_history(renderer, signals, recent)
    if not recent and not find_timeline(signals):
        yield Requests(rows, count, renderer, history)
        return
    merged = query_relation(rows, "cfsql_requests", history).to_arrow_table()
    with register_table(con, "cfsql_merged_history", merged):
        yield Requests(rows, count, renderer, "cfsql_merged_history")


@dataclass(frozen=True)
class ItemColumns:
    """Some of a model's items, in the order of a matrix's columns."""

    items: Indexes
    item_count: int  # of the whole model

    def find_columns(self, items: Indexes) -> Indexes:
        """Return each item's column, or -1."""
        return build_inverse_index(self.items, self.item_count)[items]

    def __len__(self) -> int:
        return len(self.items)


class DenseProduct:
    """The features of a `DenseSignal`."""

    def __init__(self, con: Connection, signal: DenseSignal, columns: ItemColumns) -> None:
        self.con, self.signal, self.item_count = con, signal, columns.item_count
        items, vectors = extract_vectors(con.sql(signal.items).to_arrow_table())
        self.vectors, self.is_unscored = _scatter(
            columns.find_columns(items), vectors, len(columns)
        )
        self.is_compact = bool(self.is_unscored.sum() > len(columns) / 2)
        if self.is_compact:  # then it pays to multiply only the scored columns
            self.vectors = self.vectors[~self.is_unscored]

    @cached_property
    def _fold_in(self) -> tuple[np.ndarray, np.ndarray]:
        rows = self.con.sql(f"FROM {self.signal.fold_in}").to_arrow_table()
        return _scatter(*extract_vectors(rows), self.item_count)

    def prepare_matrices(self, requests: Requests, features: list[Feature]) -> MatrixFunction:
        signal, width = self.signal, self.vectors.shape[1]
        users = np.zeros((len(features), requests.count, width))
        is_missing = np.ones((len(features), requests.count), bool)
        if width and signal.user_vectors and features[0] == signal.features[0]:
            path = "serving/scores/vectors.sql#stored"
            query = requests.renderer.render(path, stored=signal.user_vectors)
            rows, stored = extract_vectors(requests.read(query).to_arrow_table())
            if len(rows):
                users[0, rows - 1], is_missing[0, rows - 1] = stored, False
        user_sides = _read_user_sides(requests, signal, features, self.item_count)
        for index, weights in enumerate(user_sides):
            if width and weights.nnz:
                fold_in, lacks_vector = self._fold_in
                if not lacks_vector.all():  # an empty fold_in table has no width
                    users[index] += weights @ fold_in.astype(np.float64)
                    is_missing[index] &= weights @ ~lacks_vector == 0

        def compute_matrices(rows: slice) -> list[Any]:
            vectors = quantize_vectors(users[:, rows]) if signal.is_quantized else users[:, rows]
            blocks = [self._multiply(each) for each in vectors.astype(np.float32)]
            for block, mask in zip(blocks, is_missing, strict=True):
                block[mask[rows]] = -np.inf
            return blocks

        return compute_matrices

    def _multiply(self, users: np.ndarray) -> np.ndarray:
        products = users @ self.vectors.T
        if not self.is_compact:
            products[:, np.flatnonzero(self.is_unscored)] = -np.inf
            return products
        block = np.full((len(users), len(self.is_unscored)), -np.inf, np.float32)
        block[:, np.flatnonzero(~self.is_unscored)] = products
        return block


class SparseProduct:
    """The features of any other `Signal`."""

    def __init__(self, con: Connection, signal: Signal, columns: ItemColumns) -> None:
        self.con, self.signal, self.columns = con, signal, columns
        self.get_links = cache(self._read_links)
        self.prior = None
        if signal.prior:
            items, values = fetch_arrays(con.sql(signal.prior))
            self.prior, _ = _scatter(columns.find_columns(items), values, len(columns))

    def _read_links(self, column: str) -> Any:
        """Return one column of the signal's items, as a matrix of keys by item columns."""
        rows = self.con.sql(self.signal.items).filter(f"{column} IS NOT NULL")
        keys, items, weights = fetch_arrays(rows.select(f"key, item_idx, {column}"))
        columns, shape = (
            self.columns.find_columns(items),
            (keys.max(initial=0) + 1, len(self.columns)),
        )
        return build_sparse_matrix(keys, columns, weights, shape, mask=columns >= 0)

    def prepare_matrices(self, requests: Requests, features: list[Feature]) -> MatrixFunction:
        links = [self.get_links(feature.item_column) for feature in features]
        key_count = max(matrix.shape[0] for matrix in links)
        users = _read_user_sides(requests, self.signal, features, key_count)
        for weights, matrix in zip(users, links, strict=True):
            weights.resize(requests.count, matrix.shape[0])

        functions = [self._prepare_product(*each) for each in zip(users, links, strict=True)]
        return lambda rows: [function(rows) for function in functions]

    def _prepare_product(self, users: Any, links: Any) -> Callable[[slice], Any]:
        """Return the product for a slice of `users`: dense, if they reach most of the `links`."""

        def multiply_sparse(rows: slice) -> Any:
            product = users[rows] @ links
            product.data = np.maximum(product.data.astype(np.float32), 0)
            product.eliminate_zeros()
            if self.prior is not None:
                product.data = product.data + self.prior[product.indices]
            return product

        def multiply_dense(rows: slice) -> np.ndarray:
            product = (links_by_item @ users[rows].T.toarray()).T.astype(np.float32, order="C")
            product[product <= 0] = -np.inf
            return product if self.prior is None else product + self.prior

        reached_count = np.diff(links.indptr)[users.indices].sum(dtype=np.int64)
        dense_cost = users.shape[0] * (links.nnz + links.shape[0] + 4 * links.shape[1])
        if _SPARSE_COST_RATIO * reached_count <= dense_cost:
            return multiply_sparse
        links_by_item = links.T.tocsr()
        return multiply_dense


class FeatureProducts:
    """The features of several signals. A signal's tables are read when it is first needed."""

    def __init__(self, con: Connection, signals: list[Signal], columns: ItemColumns) -> None:
        self.con, self.signals, self.columns = con, signals, columns
        self.get_product = cache(self._create_product)

    @classmethod
    def from_all_items(cls, context: TrainingContext, signals: list[Signal]) -> Self:
        item_count = context.statistics.item_count
        columns = ItemColumns(np.arange(item_count, dtype=np.int32), item_count)
        return cls(context.workspace.con, signals, columns)

    def prepare_matrices(
        self, requests: Requests, is_used: np.ndarray | None = None
    ) -> MatrixFunction:
        """Read the user sides of the features that `is_used` flags, or else of all features."""
        flags, functions = iter([] if is_used is None else is_used), []
        for index, signal in enumerate(self.signals):
            if features := [feature for feature in signal.features if next(flags, True)]:
                functions.append(self.get_product(index).prepare_matrices(requests, features))
        return lambda rows: [matrix for function in functions for matrix in function(rows)]

    def _create_product(self, index: int) -> DenseProduct | SparseProduct:
        signal = self.signals[index]
        if isinstance(signal, DenseSignal):
            return DenseProduct(self.con, signal, self.columns)
        return SparseProduct(self.con, signal, self.columns)


def fetch_arrays(rows: Relation) -> list[np.ndarray]:
    return [np.asarray(column) for column in rows.fetchnumpy().values()]


def build_sparse_matrix(
    rows: Indexes, columns: Indexes, values: np.ndarray, shape: tuple[int, int], mask: np.ndarray
) -> Any:
    """Return a CSR matrix of the cells at which `mask` is true."""
    return csr_array((values[mask].astype(np.float64), (rows[mask], columns[mask])), shape=shape)


def _read_user_sides(
    requests: Requests, signal: Signal, features: list[Feature], key_count: int
) -> list[Any]:
    """Return, for each feature, the user side as a sparse matrix of requests by keys."""
    columns = (f"coalesce({each.user_column}, 0) AS {each.name}_weight" for each in features)
    side = requests.read(signal.users).filter(f"key < {key_count}")
    numbers, keys, *weights = fetch_arrays(side.select(f"request, key, {', '.join(columns)}"))
    rows, shape = numbers - 1, (requests.count, key_count)
    return [build_sparse_matrix(rows, keys, each, shape, mask=each != 0) for each in weights]


def _scatter(rows: Indexes, values: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `size` zeros with `values` at `rows` (-1 is skipped), and a mask of the other rows."""
    result = np.zeros((size + 1, *values.shape[1:]), values.dtype)
    is_empty = np.ones(size + 1, bool)
    result[rows], is_empty[rows] = values, False
    return result[:-1], is_empty[:-1]
