"""Extracts IDs from Python's containers, and formats them as the arguments of a SQL call."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

lazy import pyarrow

from cfsql.client.connection import lock_foreign_read
from cfsql.client.tables import is_table
from cfsql.db.connection import Relation
from cfsql.db.templates import Sql, format_literal
from cfsql.errors import CfsqlError
lazy from cfsql.sources.columns.names import normalize_name, rank_name_match

_MAX_LITERAL_IDS = 90  # as constants, they let the optimizer choose a branch of `recommend`


def format_single_id(id_: Any) -> Sql:
    if isinstance(id_, Iterable) and not isinstance(id_, str):
        raise CfsqlError(
            f"This takes one id, not a {type(id_).__name__}. For many users, use recommend_for."
        )
    return format_literal(id_)


def list_id_texts(ids: Any, entity_type: str = "user") -> list[str]:
    """Return `ids`, or a single ID, as text that a model casts to its ID type. None is dropped."""
    return [text for text in format_ids(ids, entity_type) if text is not None]


def format_ids(ids: Any, entity_type: str) -> list[str | None]:
    """Return `ids` as `list_id_texts` does, but with None for each missing ID."""
    if isinstance(ids, Mapping):
        raise CfsqlError("Give ids as a list, and any ratings as a second list, not as a dict.")
    if isinstance(ids, Relation):
        with lock_foreign_read():
            ids = read_id_column(ids, entity_type)
    elif is_table(ids) or hasattr(ids, "to_frame"):
        ids = read_id_column(ids, entity_type)
    elif hasattr(ids, "to_pylist"):
        ids = ids.to_pylist()
    elif isinstance(ids, str) or not isinstance(ids, Iterable):
        ids = [ids]
    return [None if id_ is None else _format_id(id_, entity_type) for id_ in ids]


def _format_id(id_: Any, entity_type: str) -> str:
    if isinstance(id_, list | tuple | set | dict):
        raise CfsqlError(
            f"Each {entity_type} id must be a single value, not the {type(id_).__name__} {id_!r}.\n"
            "Pass a flat list of ids."
        )
    return str(id_).removesuffix(".0") if isinstance(id_, float) else str(id_)


def format_id_list(ids: Iterable[Any] | Relation, entity_type: str) -> Sql:
    """Return a SQL list. A long one is a JSON string, which parses faster than constants."""
    texts = list_id_texts(ids, entity_type)
    if 0 < len(texts) <= _MAX_LITERAL_IDS:
        return format_literal(texts)
    return Sql(f"""from_json({format_literal(json.dumps(texts))}, '["VARCHAR"]')""")


def format_basket(items: Any, ratings: Any) -> tuple[Sql, Sql]:
    """Return `items` and `ratings` as parallel SQL lists. Pairs with no item are dropped."""
    if ratings is None:
        return format_id_list(items, "item"), format_literal(None)
    if isinstance(ratings, str | Mapping) or not isinstance(ratings, Iterable):
        raise CfsqlError(f"ratings must be a list with one number for each item, not {ratings!r}.")
    item_ids = format_ids(items, "item")
    values = ratings.to_pylist() if hasattr(ratings, "to_pylist") else list(ratings)
    if len(values) != len(item_ids):
        raise CfsqlError(
            f"recommend_given needs one rating for each item, and got {len(item_ids)} items and"
            f" {len(values)} ratings.\nPass None for an item that has no rating."
        )
    pairs = [pair for pair in zip(item_ids, values, strict=True) if pair[0] is not None]
    return (
        format_id_list([item for item, _ in pairs], "item"),
        format_literal([_parse_rating(item, value) for item, value in pairs]),
    )


def _parse_rating(item: str | None, value: Any) -> float | None:
    try:
        return None if value is None else float(value)
    except (TypeError, ValueError) as error:
        raise CfsqlError(
            f"ratings has {value!r} for the item {item!r}. Pass a number or None."
        ) from error


@dataclass(frozen=True)
class _Column:
    name: str
    read: Callable[[], list[Any]]
    is_index: bool = False

    @property
    def label(self) -> str:
        name = self.name or "unnamed"
        return f"{name} (the index)" if self.is_index else name


def read_id_column(table: Any, entity_type: str) -> list[Any]:
    """Return the IDs in a relation, a frame or a Series. pandas' index counts as a column."""
    columns = _list_columns(table)
    id_lists = [column.read() for column in _find_id_columns(columns, entity_type)]
    if not id_lists or any(other != id_lists[0] for other in id_lists[1:]):
        names = ", ".join(column.label for column in columns)
        raise CfsqlError(
            f"Cannot infer the {entity_type} ID column from: {names}.\n"
            f"Rename it to {entity_type}_id, or pass a list of IDs."
        )
    return id_lists[0]


def _find_id_columns(columns: list[_Column], entity_type: str) -> list[_Column]:
    if len(columns) <= 1:
        return columns
    if named := [column for column in columns if normalize_name(column.name) == f"{entity_type}id"]:
        return named
    conventional = [
        column for column in columns if rank_name_match(column.name, entity_type) is not None
    ]
    index = [column for column in columns if column.is_index]
    first = columns[0]
    if entity_type == "item" and not index and rank_name_match(first.name, "user") is None:
        return [first] if first in conventional or not conventional else []
    return (
        conventional if all(column is first or column.is_index for column in conventional) else []
    )


def _list_columns(table: Any) -> list[_Column]:
    if isinstance(table, Relation):
        return [
            _Column(name, partial(_fetch_column, table, position))
            for position, name in enumerate(table.columns, start=1)
        ]
    frame = table if hasattr(table, "columns") else table.to_frame()
    if not hasattr(frame, "iloc"):
        return _list_arrow_columns(pyarrow.table(frame))
    columns = [_Column(str(name), partial(_read_series, cells)) for name, cells in frame.items()]
    # After a filter, the row numbers in the index are indistinguishable from IDs. 0, 1, 2… are not.
    has_default_index = frame.index.names == [None] and list(frame.index) == list(range(len(frame)))
    if has_default_index or not hasattr(table, "index"):  # the latter is an Index itself
        return columns
    return columns + [
        _Column(str(name or ""), partial(_read_series, frame.index.get_level_values(level)), True)
        for level, name in enumerate(frame.index.names)
    ]


def _list_arrow_columns(rows: pyarrow.Table) -> list[_Column]:
    columns = [
        _Column(name, cells.to_pylist)
        for name, cells in zip(rows.column_names, rows.columns, strict=True)
    ]
    # Arrow stores only the bounds of a RangeIndex.
    for index in (rows.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index["name"]:
            ids = range(index["start"], index["stop"], index["step"])
            if len(ids) == len(rows):
                columns.append(_Column(index["name"], partial(list, ids), is_index=True))
    return columns


def _read_series(cells: Any) -> list[Any]:
    """Return the values, with None for NaN, NaT and NA."""
    return cells.astype(object).where(cells.notna(), None).tolist()


def _fetch_column(rows: Relation, position: int) -> list[Any]:
    return [id_ for (id_,) in rows.select(f"#{position}").fetchall()]
