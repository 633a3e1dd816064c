"""Converts NumPy arrays to Arrow without pyarrow.array, which imports pandas and so is slow."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow

from cfsql.db.connection import Connection


def build_arrow_array(values: np.ndarray) -> pyarrow.Array:
    """Return a vector as a column of numbers, or a matrix as a column of fixed-length lists."""
    flat = np.ascontiguousarray(values).ravel()
    arrow_type = pyarrow.from_numpy_dtype(flat.dtype)
    cells = pyarrow.Array.from_buffers(arrow_type, len(flat), [None, pyarrow.py_buffer(flat)])
    return (
        cells
        if values.ndim == 1
        else pyarrow.FixedSizeListArray.from_arrays(cells, values.shape[1])
    )


def build_arrow_table(**columns: np.ndarray) -> pyarrow.Table:
    return pyarrow.table({name: build_arrow_array(values) for name, values in columns.items()})


@contextmanager
def register_table(con: Connection, name: str, rows: pyarrow.Table) -> Iterator[None]:
    """Register `rows` as `name` on `con` until the block ends."""
    con.register(name, rows)
    try:
        yield
    finally:
        con.unregister(name)
