"""Reads JSON objects, one per line or in an array."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import duckdb

from cfsql.db.templates import Sql, format_literal, quote_identifier
from cfsql.db.workspace import Workspace
from cfsql.errors import CfsqlError, format_option
from cfsql.sources.columns.names import rank_name_match
from cfsql.sources.options import ReadOptions
from cfsql.sources.readers.validation import (
    MAX_JSON_DEPTH,
    MAX_JSON_OBJECT_BYTES,
    format_copy_hint,
    validate_column_count,
)
from cfsql.sources.table import (
    SourceTable,
    define_view,
    format_excerpt,
    format_path_literal,
    get_view_column,
)

_NESTED_TYPES = ("list", "struct", "map")
_RECORDS_HINT = "Write an object for each row, as pandas does with to_json(orient='records')."


def open_json(workspace: Workspace, path: Path, label: str, options: ReadOptions) -> SourceTable:
    """Open a table with a column for each key. Values are read as text, so none is rounded."""
    # Below the second level only the text matters, and typing every nested key is slow.
    fields = _infer_fields(workspace, path, label, maximum_depth=2)
    validate_column_count(len(fields), label, wide=options.wide)
    names = [name for name, _ in fields]
    types = ["VARCHAR[]" if dtype.id == "list" else "VARCHAR" for _, dtype in fields]
    keys = ", ".join(
        f"{quote_identifier(n)}: {format_literal(t)}" for n, t in zip(names, types, strict=True)
    )
    path_literal = format_path_literal(path)
    scan = f"read_json({path_literal}, columns = {{{keys}}}, hive_partitioning = false)"
    if _may_wrap_rows(fields, options) and len(workspace.con.sql(f"FROM {scan} LIMIT 2")) == 1:
        problem = f"{label} is one JSON object, with its rows nested inside"
        nested = _infer_fields(workspace, path, label, maximum_depth=MAX_JSON_DEPTH)
        if array := next(_find_object_arrays(nested), None):
            hint = _format_unnest_hint(label, format_excerpt(array, 300), MAX_JSON_OBJECT_BYTES)
            raise CfsqlError(f"{problem} {format_excerpt(array)}.\n{hint}")
        raise CfsqlError(f"{problem} {format_excerpt(', '.join(names))}.\n{_RECORDS_HINT}")
    columns = Sql(", ".join(map(get_view_column, range(len(names)))))
    view = define_view(workspace, f"FROM {scan} AS objects({columns})")
    return SourceTable(workspace, label, view, names, types, is_typed=False)


def _infer_fields(
    workspace: Workspace, path: Path, label: str, maximum_depth: int
) -> list[tuple[str, Any]]:
    """Return each key and its type. Binding the keys as columns would take quadratic time."""
    try:
        objects = workspace.con.sql(
            f"FROM read_json({format_path_literal(path)}, sample_size = -1, records = 'false',"
            " map_inference_threshold = -1, field_appearance_threshold = 0,"
            " hive_partitioning = false,"
            f" maximum_depth = {maximum_depth}, maximum_object_size = {MAX_JSON_OBJECT_BYTES})"
        )
    except duckdb.NotImplementedException:  # a struct cannot have keys that differ only in case
        if maximum_depth == 1:
            _validate_key_case(workspace, path, label)
            raise
        return _infer_fields(workspace, path, label, maximum_depth=1)  # they may be nested keys
    except duckdb.InvalidInputException as error:
        raise _build_parse_error(str(error).splitlines()[0], path, label) from error
    (dtype,) = objects.types
    if dtype.id == "list":
        raise CfsqlError(f"{label} contains JSON arrays, not objects.\n{_RECORDS_HINT}")
    return list(dtype.children) if dtype.id == "struct" and dtype.children else [("json", dtype)]


def _validate_key_case(workspace: Workspace, path: Path, label: str) -> None:
    """Reject top-level keys that differ only in case, which may be one column or two."""
    duplicates = workspace.build_relation(
        "sources/readers/json_key_variants.sql",
        path=format_path_literal(path),
        max_object_bytes=MAX_JSON_OBJECT_BYTES,
    )
    if rows := duplicates.fetchall():
        variants = format_excerpt(", ".join(rows[0][0]))
        raise CfsqlError(
            f"{label} has keys that differ only in case: {variants}.\n"
            "Use one letter case if they are the same column, or else rename one."
        )


def _build_parse_error(message: str, path: Path, label: str) -> CfsqlError:
    if "maximum_object_size" in message:
        hint = _format_unnest_hint(label, "KEY", path.stat().st_size)
        return CfsqlError(
            f"{label} has a JSON object over the limit of {MAX_JSON_OBJECT_BYTES:,} bytes, whose"
            f" rows may be nested under some KEY.\n{hint}"
        )
    if "recursion depth" in message:
        return CfsqlError(
            f"{label} has JSON nested to a depth over the limit of {MAX_JSON_DEPTH} levels.\n"
            "Remove or flatten the nested field."
        )
    reason = format_excerpt(message.partition('", ')[2].strip() or f"({message})", 300)
    return CfsqlError(
        f"{label} is not valid JSON {reason}\n"
        f"Correct it, or specify its {format_option('encoding')}."
    )


def _format_unnest_hint(path: str, array: str, object_bytes: int) -> str:
    scan = f"read_json({format_literal(path)}, maximum_object_size = {object_bytes})"
    return format_copy_hint(f"SELECT unnest({array}, max_depth := 2) FROM {scan}")


def _may_wrap_rows(fields: list[tuple[str, Any]], options: ReadOptions) -> bool:
    """Return True if some fields are nested, and no other field has the name of an ID."""
    scalar_names = [name for name, dtype in fields if dtype.id not in _NESTED_TYPES]
    return len(scalar_names) < len(fields) and not any(
        name in (options.user_col, options.item_col)
        or any(rank_name_match(name, role) is not None for role in ("user", "item", "id"))
        for name in scalar_names
    )


def _find_object_arrays(fields: Iterable[tuple[str, Any]], *parents: str) -> Iterator[Sql]:
    for name, dtype in fields:
        if dtype.id == "struct":
            yield from _find_object_arrays(dtype.children, *parents, name)
        elif dtype.id == "list" and dtype.children[0][1].id == "struct":
            yield quote_identifier(*parents, name)
