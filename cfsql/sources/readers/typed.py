"""Readers of typed columns: Parquet, Arrow, Delta Lake, data frames and DuckDB relations."""

import mmap
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from numbers import Number
from pathlib import Path
from typing import Any

import duckdb
lazy import pyarrow as pa

from cfsql.db.connection import Relation, query_relation, validate_source_encryption
from cfsql.db.templates import format_literal
from cfsql.db.workspace import Workspace
from cfsql.errors import CfsqlError, import_extra
from cfsql.sources.readers.validation import (
    format_scan_hint,
    validate_column_count,
    validate_decompressed_size,
)
from cfsql.sources.table import (
    NON_PARQUET_TYPES,
    RESOURCE_ERRORS,
    SourceTable,
    define_view,
    format_path_literal,
    format_read_parquet,
    generate_unique_name,
    get_view_column,
)

type ColumnFilter = Callable[[int, str], bool]  # of a column's index and name

_TYPES_STORED_AS_TEXT = (*NON_PARQUET_TYPES, "INTERVAL")  # Parquet has no negative intervals
_GENERATED_COLUMN_NAME = re.compile(r"(col|column_?|_c?|f)?\d+")
_SMALL_FILE_BYTES = 1 << 24  # searching so many bytes takes less time than a query of the footer


def open_parquet(
    workspace: Workspace,
    path: Path,
    label: str,
    leading_types: Sequence[str] = (),
    *,
    wide: bool = False,
) -> SourceTable:
    """Open `path` without copying it. `leading_types` overrides the first columns' types."""
    relation = workspace.con.sql(f"FROM {format_read_parquet(path)}")
    validate_column_count(len(relation.columns), label, wide=wide)
    types = [*leading_types, *map(str, relation.types[len(leading_types) :])]
    return _build_parquet_table(workspace, path, label, relation.columns, types)


def open_parquet_file(workspace: Workspace, path: Path, label: str, *, wide: bool) -> SourceTable:
    """Open a user's Parquet file, which may be the result of `cat *.parquet`."""
    stop = path.stat().st_size
    if stop > _SMALL_FILE_BYTES:  # any other file ends before the data of the last one starts
        footer = workspace.fetch_row(
            "sources/readers/parquet_data_bytes.sql", path=format_path_literal(path)
        )
        stop -= footer["data_bytes"]
    _validate_not_concatenated(path, label, b"PAR1", stop)
    return open_parquet(workspace, path, label, wide=wide)


def _validate_not_concatenated(path: Path, label: str, magic: bytes, stop: int) -> None:
    """Search `stop` bytes for one file's end (footer length, `magic`) and another's start.

    The Parquet and Arrow readers would read only one of the files, without an error.
    """
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if content.find(b"\0" + magic + magic, 0, stop) >= 0:
            raise CfsqlError(
                f"{label} is a concatenation of several files, which its format does not allow.\n"
                "Specify the separate files, as a directory or a glob."
            )


def _build_parquet_table(
    workspace: Workspace, path: Path, label: str, names: list[str], types: list[str]
) -> SourceTable:
    columns = list(map(get_view_column, range(len(names))))
    select_list = [
        f"{column}::{dtype} AS {column}" if dtype in _TYPES_STORED_AS_TEXT else column
        for column, dtype in zip(columns, types, strict=True)
    ]
    view = define_view(
        workspace,
        f"SELECT {', '.join(select_list)}, file_row_number AS position"
        f" FROM {format_read_parquet(path)} AS stored({', '.join(columns)})",
    )
    if all(map(_GENERATED_COLUMN_NAME.fullmatch, names)):
        names = [""] * len(names)
    return SourceTable(workspace, label, view, names, types, is_typed=True)


def open_arrow(
    workspace: Workspace, path: Path, label: str, compressed_bytes: int, *, wide: bool
) -> SourceTable:
    """Open an Arrow (or Feather) file, or any number of concatenated Arrow streams."""
    with pa.memory_map(str(path)) as file:
        try:
            rows = _read_arrow_table(file, path, label, compressed_bytes)
        except (pa.ArrowInvalid, OSError) as error:
            raise CfsqlError(f"{label} is a damaged Arrow file.\nSave it again.") from error
        return open_relation(workspace, rows, label, wide=wide)


def _read_arrow_table(
    file: pa.NativeFile, path: Path, label: str, compressed_bytes: int
) -> pa.Table:
    schema, batches, byte_count = None, [], 0
    for reader in _open_arrow_readers(file, path, label):
        if schema is None:
            schema = reader.schema
        if not reader.schema.equals(schema):
            raise CfsqlError(
                f"{label} has concatenated Arrow streams with different columns.\n"
                "Save each stream as a separate file."
            )
        for batch in reader:  # its buffers may be compressed, and batches share dictionaries
            byte_count += sum(getattr(array, "indices", array).nbytes for array in batch.columns)
            validate_decompressed_size(byte_count, compressed_bytes, label)
            batches.append(batch)
    return pa.Table.from_batches(batches, schema)


def _open_arrow_readers(
    file: pa.NativeFile, path: Path, label: str
) -> Iterator[pa.RecordBatchReader]:
    if file.read_at(6, 0) == b"ARROW1":
        _validate_not_concatenated(path, label, b"ARROW1", file.size())
        reader = pa.ipc.open_file(file)
        batches = map(reader.get_batch, range(reader.num_record_batches))
        yield pa.RecordBatchReader.from_batches(reader.schema, batches)
        return
    while file.tell() < file.size():
        yield pa.ipc.open_stream(file)


@contextmanager
def stream_delta_rows(location: str) -> Iterator[pa.RecordBatchReader]:
    """Yield a Delta table's live rows. Errors omit deltalake's text, which may have signed URLs."""
    hint = format_scan_hint("delta_scan", location)
    try:
        deltalake = import_extra("deltalake", "delta")
    except CfsqlError as error:
        raise CfsqlError(f"{location} is a Delta Lake table. {error}\n{hint}") from error
    try:
        table = deltalake.DeltaTable(location, storage_options=_build_storage_options(location))
        # Its query engine, unlike its Arrow dataset, applies deletion vectors and column mapping.
        engine = deltalake.QueryBuilder().register("live", table)
        yield pa.RecordBatchReader.from_stream(engine.execute("SELECT * FROM live"))
    except RESOURCE_ERRORS:
        raise
    except Exception as error:
        raise CfsqlError(
            f"{location} is a Delta Lake table that cannot be read ({type(error).__name__}).\n"
            f"Check that its log and its files are complete and accessible. {hint}"
        ) from None


def _build_storage_options(location: str) -> dict[str, str]:
    """Return the options with which deltalake uses the same S3 endpoint and login as s3fs."""
    if not location.startswith(("s3://", "s3a://")):
        return {}
    # As in botocore, the environment takes precedence over the AWS profile.
    profile = import_extra("botocore.session", "cloud").Session().get_scoped_config()
    variables = map(os.environ.get, ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"))
    endpoint = next(filter(None, variables), profile.get("endpoint_url"))
    if not endpoint:
        return {}
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "allow_http": str(endpoint.startswith("http://")).lower(),
        # With a custom endpoint, deltalake otherwise skips AWS_PROFILE and the credentials file.
        "AWS_FORCE_CREDENTIAL_LOAD": "true",
    }


def open_relation(
    workspace: Workspace,
    source: Any,
    label: str,
    is_needed: ColumnFilter | None = None,
    *,
    wide: bool = False,
) -> SourceTable:
    """Copy a relation or a frame to Parquet. A text column that fails `is_needed` becomes NULL."""
    shape: tuple[int, ...] = () if isinstance(source, Relation) else getattr(source, "shape", ())
    if len(shape) == 2:
        validate_column_count(shape[1], label, wide=wide)  # before the frame is converted
    relation = source if isinstance(source, Relation) else _register_frame(workspace, source)
    relation._con.complete()
    if isinstance(source, Relation):
        validate_source_encryption(relation, allow_plaintext=workspace.allow_plaintext)
    names = relation.columns
    validate_column_count(len(names), label, wide=wide)
    types = ["VARCHAR" if dtype.id == "enum" else str(dtype) for dtype in relation.types]
    select_list = []
    for index, (name, dtype) in enumerate(zip(names, types, strict=True)):
        is_named_text = dtype == "VARCHAR" and not _GENERATED_COLUMN_NAME.fullmatch(name)
        is_skipped = is_named_text and is_needed and not is_needed(index, name)
        value = "NULL" if is_skipped else f"#{index + 1}"
        cast = "::VARCHAR" if dtype in ("VARCHAR", *_TYPES_STORED_AS_TEXT) else ""
        select_list.append(f"{value}{cast} AS {get_view_column(index)}")
    rows = relation.project(", ".join(select_list))
    path = workspace.directory / f"{generate_unique_name()}.parquet"
    if not _can_access_path(rows, path):
        # Arrow has no UUID or JSON type, so the casts restore them.
        casts = (f"#{i + 1}::{dtype} AS {get_view_column(i)}" for i, dtype in enumerate(rows.types))
        rows = workspace.con.from_arrow(rows.to_arrow_reader(1 << 17)).project(", ".join(casts))
    rows.write_parquet(str(path))
    return _build_parquet_table(workspace, path, label, names, types)


def _can_access_path(rows: Relation, path: Path) -> bool:
    """Return whether the settings of the connection of `rows` allow access to `path`.

    `disabled_filesystems` cannot be read back, and a denied write would abort the caller's
    transaction. A query that fails to bind does not.
    """
    try:
        query_relation(rows, "cfsql_source", f"FROM read_blob({format_literal(path)})")
    except duckdb.PermissionException:
        return False
    return True


def _register_frame(workspace: Workspace, frame: Any) -> Relation:
    if hasattr(frame, "iloc"):
        frame = _convert_pandas_frame(frame)
    elif hasattr(frame, "get_columns"):  # Polars
        arrays = [
            _convert_column(series.to_arrow, series.to_list) for series in frame.get_columns()
        ]
        frame = pa.table(arrays, frame.columns)
    if getattr(frame, "num_columns", None) == 0:  # which DuckDB rejects
        return workspace.con.sql("SELECT 1 LIMIT 0")
    name = generate_unique_name()
    try:
        workspace.con.register(name, frame)
    except (duckdb.InvalidInputException, TypeError) as error:
        raise CfsqlError(
            f"Cannot read a source of type {type(frame).__name__}.\n"
            "Pass a path, a table name, a SELECT, a relation, an Arrow table or a data frame."
        ) from error
    return workspace.con.table(name)


def _convert_pandas_frame(frame: Any) -> pa.Table:
    """Return the named index levels, which hold a pivot's or groupby's keys, then the columns."""
    frame = frame.to_frame() if frame.ndim == 1 else frame
    index_levels = {
        name: frame.index.get_level_values(level)
        for level, name in enumerate(frame.index.names)
        if name is not None and name not in frame.columns
    }
    columns = [*index_levels.items(), *frame.items()]
    arrays = [
        _convert_column(
            partial(_convert_series, series), partial(series.to_numpy, object, na_value=None)
        )
        for _, series in columns
    ]
    return pa.table(arrays, [str(name) for name, _ in columns])


def _convert_series(series: Any) -> pa.Array:
    """Convert with Arrow, which infers a type from all the objects. DuckDB samples only 1,000."""
    classes = set(map(type, series.dropna())) if series.dtype == object else set()
    if len(classes) > 1 and not all(issubclass(cls, (Number, list, tuple)) for cls in classes):
        raise TypeError("Arrow would truncate a datetime that follows a date")
    return pa.array(series)


def _convert_column(
    get_array: Callable[[], pa.Array], get_cells: Callable[[], Iterable[Any]]
) -> pa.Array:
    """Return `get_array()` if DuckDB and Parquet support its type, else `get_cells()` as text."""
    with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
        array = get_array()
        dtype = getattr(array.type, "value_type", array.type)
        # Of an extension type, such as Period or Interval, DuckDB would see only the storage.
        if not isinstance(dtype, pa.ExtensionType) and dtype not in (pa.float16(), pa.struct([])):
            return array
    return pa.array([None if cell is None else str(cell) for cell in get_cells()], pa.string())
