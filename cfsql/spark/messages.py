"""Exchanges arrays between blocks.

A message is a row of a DataFrame: its destination block, and its pickled content in one cell.
Spark then moves a few large cells through Arrow, instead of a row for each rating.
"""

import gc
import pickle
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np
import pyarrow
from pyspark.sql import DataFrame, SparkSession

DRIVER = -1  # the destination of messages that the driver collects
SCHEMA = "block INT, content BINARY"
_ARROW_SCHEMA = pyarrow.schema({"block": pyarrow.int32(), "content": pyarrow.binary()})
_ROWS_PER_SPLIT = 4_000_000  # bounds the rows that `partition_rows` buffers
_ROWS_PER_OUTPUT_BATCH = 10_000

Messages = Iterable[tuple[int, Any]]
Handler = Callable[[int, Any], Messages]
GroupHandler = Callable[[int, pyarrow.Table, pyarrow.Table], Messages]
Batches = Iterator[pyarrow.RecordBatch]


@cache
def _freeze_imports() -> None:
    """Exempt loaded modules from the garbage collection that Spark runs after every task."""
    gc.freeze()


def _serialize_messages(messages: Messages) -> Batches:
    _freeze_imports()
    for block, content in messages:
        yield pyarrow.record_batch([[block], [pickle.dumps(content, 5)]], _ARROW_SCHEMA)


def read_contents(messages: pyarrow.Table | pyarrow.RecordBatch) -> Iterator[Any]:
    return (pickle.loads(cell.as_buffer()) for cell in messages["content"])


def _read_messages(messages: pyarrow.Table | pyarrow.RecordBatch) -> Messages:
    return zip(messages["block"].to_pylist(), read_contents(messages), strict=True)


def collect_messages(messages: DataFrame) -> list[tuple[int, Any]]:
    return list(_read_messages(messages.toArrow()))


def create_empty_messages(session: SparkSession, block_count: int) -> DataFrame:
    """Return a message of None for each block, on which `map_messages` starts one task each."""
    blocks = session.range(block_count, numPartitions=block_count)
    return blocks.selectExpr("int(id) AS block", f"X'{pickle.dumps(None).hex()}' AS content")


def map_messages(messages: DataFrame, handler: Handler) -> DataFrame:
    """Return the messages that `handler` yields for each of `messages`, with no shuffle."""

    def handle_batches(batches: Batches) -> Batches:
        for batch in batches:
            for block, content in _read_messages(batch):
                yield from _serialize_messages(handler(block, content))

    return messages.mapInArrow(handle_batches, SCHEMA)


def shuffle_by_block(rows: DataFrame, block_count: int) -> DataFrame:
    """Give each block its own partition. Hash partitioning would put some blocks together."""
    return rows.repartitionById(block_count, "block")


def cogroup_blocks(left: DataFrame, right: DataFrame, handler: GroupHandler) -> DataFrame:
    """Return the messages that `handler` yields for each block of `left` and its `right` rows.

    Both inputs must come from `shuffle_by_block`.
    """

    def handle_group(key: tuple, left: pyarrow.Table, right: pyarrow.Table) -> pyarrow.Table:
        messages = handler(key[0].as_py(), left, right) if len(left) else ()
        return pyarrow.Table.from_batches(_serialize_messages(messages), _ARROW_SCHEMA)

    return left.groupBy("block").cogroup(right.groupBy("block")).applyInArrow(handle_group, SCHEMA)


def partition_rows(rows: DataFrame, block_count: int) -> DataFrame:
    """Pack numeric `rows` into messages of columns. The block is column 0 modulo `block_count`."""

    def split_by_block(batches: list[pyarrow.RecordBatch]) -> Messages:
        columns = [column.to_numpy() for column in pyarrow.Table.from_batches(batches).columns]
        # A narrow type sorts faster.
        blocks = (columns[0] % block_count).astype(np.min_scalar_type(block_count))
        order = np.argsort(blocks, kind="stable")
        for block, indexes in enumerate(np.split(order, np.cumsum(np.bincount(blocks))[:-1])):
            if len(indexes):
                yield block, [column[indexes] for column in columns]

    def pack_batches(batches: Batches) -> Batches:
        buffer, row_count = [], 0
        for batch in batches:
            buffer.append(batch)
            row_count += len(batch)
            if row_count >= _ROWS_PER_SPLIT:
                yield from _serialize_messages(split_by_block(buffer))
                buffer, row_count = [], 0
        if row_count:
            yield from _serialize_messages(split_by_block(buffer))

    return rows.mapInArrow(pack_batches, SCHEMA)


def concatenate_columns(messages: pyarrow.Table) -> list[np.ndarray]:
    """Return the columns that `partition_rows` sent to one block."""
    return [np.concatenate(parts) for parts in zip(*read_contents(messages), strict=True)]


def unpack_rows(
    messages: DataFrame, build_table: Callable[[Any], pyarrow.Table], schema: str
) -> DataFrame:
    """Return the rows that `build_table` makes from the content of each message."""

    def unpack_batches(batches: Batches) -> Batches:
        for batch in batches:
            for content in read_contents(batch):
                yield from build_table(content).to_batches(_ROWS_PER_OUTPUT_BATCH)

    return messages.mapInArrow(unpack_batches, schema)
