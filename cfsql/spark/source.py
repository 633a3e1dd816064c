"""Opens Parquet files, a store, a Spark table or a DataFrame on the cluster, without copying."""

import json
import os
import re
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

import pyarrow.parquet
from py4j.protocol import Py4JError
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession, functions

from cfsql.db.files import read_first_bytes
from cfsql.db.remote import redact_address
from cfsql.errors import CfsqlError, format_option
from cfsql.sources.erasure import ErasureRecord
from cfsql.sources.options import Feedback, ReadOptions
from cfsql.sources.readers import FileInput, StoreInput, describe_inputs
from cfsql.sources.readers.discovery import find_inputs
from cfsql.sources.readers.transforms import Partition, needs_partition_column
from cfsql.sources.readers.validation import TABLE_MARKERS, validate_file_format
from cfsql.sources.store_format import COMMITTED_DIRECTORY, PART_SUFFIX, list_parts, merge_erasures
from cfsql.sources.table import format_excerpt, get_view_column
from cfsql.spark.cluster import Cluster, extract_root_cause
from cfsql.spark.filesystem import HadoopPath, convert_to_url, escape_glob, is_url

_TABLE_NAME = re.compile(r"(\w+|`[^`]+`)(\.(\w+|`[^`]+`)){0,2}")
_URL = re.compile(r"([^:]+:(?://[^/]*)?)(.*)", re.DOTALL)
_ACCESS_DENIED = re.compile(r"Access(Denied|Control)Exception|\b403\b")


@dataclass(frozen=True)
class Source:
    label: str
    rows: DataFrame  # c0, c1, ... and `position`, which orders the rows
    column_names: list[str]
    is_file_scan: bool = True  # any other may be costly, or differ, each time that it is read
    batch_fingerprints: tuple[str, ...] = ()  # only of files that the driver can read
    store_feedback: Feedback | None = None  # set only for a store at a local path
    erasures: ErasureRecord = field(default_factory=ErasureRecord.create_empty)  # of a store


def open_source(cluster: Cluster, source: Any, options: ReadOptions) -> Source:
    paths = source if isinstance(source, list | tuple) and source else [source]
    try:
        if isinstance(source, DataFrame):
            return _open_frame("the frame", source)
        if not all(isinstance(path, str | os.PathLike) for path in paths):
            raise CfsqlError(
                f"Spark cannot read a {type(source).__name__}.\n{_format_source_hint()}"
            )
        if isinstance(source, str) and _is_table(cluster.caller_session, source):
            return _open_frame(format_excerpt(source), cluster.caller_session.table(source))
        if any(is_url(str(path)) for path in paths):
            return _open_urls(cluster.session, [convert_to_url(path) for path in paths])
        return _open_local_files(cluster, source, options)
    except AnalysisException as error:
        raise CfsqlError(
            f"Spark cannot read the source: {extract_root_cause(error)}\n{_format_source_hint()}"
        ) from error


def _open_urls(session: SparkSession, urls: list[str]) -> Source:
    """Open Parquet at `urls`. Only a single file may be in a Delta, Iceberg or Hudi table."""
    is_single_file = len(urls) == 1 and HadoopPath(session, urls[0]).is_file()
    matches = [match for url in urls for match in HadoopPath(session, url).expand_glob()]
    if not is_single_file:
        _validate_not_in_table(session, matches)
    _validate_no_unfinished_swap(session, matches)
    rows = session.read.parquet(*urls, mergeSchema=True)
    file_urls = [unquote(url) for url in rows.inputFiles()]
    if not is_single_file:  # each partition that Spark discovered may be a table
        _validate_not_in_table(session, file_urls[:1])
    _validate_no_unfinished_swap(session, file_urls)  # or a store
    label = format_excerpt(redact_address(urls[0]), 200)
    erasures = _read_erasures(session, file_urls)
    if file_urls and (overwritten := _find_overwritten_columns(session, rows, file_urls[0])):
        # This option turns partition discovery off.
        file_rows = session.read.parquet(*urls, mergeSchema=True, recursiveFileLookup=True)
        if set(rows.columns) - set(file_rows.columns):
            raise CfsqlError(
                f"{label} is partitioned by several keys, and its files also have the column"
                f" {format_excerpt(overwritten[0])}, which Spark would overwrite.\n"
                "Pass a DataFrame with the intended columns."
            )
        rows = file_rows
    numbered = _add_positions(rows, functions.col("_metadata.file_path"))
    return Source(label, numbered, rows.columns, erasures=erasures)


def _find_overwritten_columns(session: SparkSession, rows: DataFrame, file_url: str) -> list[str]:
    """Return the columns of the file `file_url` that a key=value directory of its path names."""
    keys = {key.lower() for key in re.findall(r"/([^/=]+)=[^/]*(?=/)", file_url)}
    if keys.isdisjoint(map(str.lower, rows.columns)):
        return []
    file_columns = session.read.parquet(escape_glob(file_url)).columns
    return [name for name in file_columns if name.lower() in keys]


def _read_erasures(session: SparkSession, file_urls: list[str]) -> ErasureRecord:
    """Return the merged erasure record of each store that has a part in `file_urls`."""
    stores = {escape_glob(url.rpartition("/")[0]) for url in file_urls if url.endswith(PART_SUFFIX)}
    footers = (
        json.loads(HadoopPath(session, part_url).read_parquet_metadata("cfsql") or "{}")
        for store in stores
        for part_url in (HadoopPath(session, store) / f"*{PART_SUFFIX}").expand_glob()
    )
    records = (ErasureRecord.from_json(footer.get("erasures")) for footer in footers)
    return ErasureRecord.create_empty().merge(*records)


def _validate_no_unfinished_swap(session: SparkSession, urls: list[str]) -> None:
    """Raise if one of `urls` is a store, or a part of one, with parts in COMMITTED_DIRECTORY.

    Those supersede the store's own parts, but are hidden from Spark.
    """
    directories = {url.rpartition("/")[0] for url in urls if url.endswith(PART_SUFFIX)}
    directories |= {url for url in urls if not url.endswith(".parquet")}
    for directory in sorted(directories):
        committed = HadoopPath(session, escape_glob(directory)) / COMMITTED_DIRECTORY
        if (committed / f"*{PART_SUFFIX}").expand_glob():
            raise CfsqlError(
                f"The store {redact_address(directory)} has an unfinished write, so by URL Spark"
                " would read outdated rows.\n"
                "Run the interrupted cfsql load or forget again, or specify the store's local path."
            )


def _validate_not_in_table(session: SparkSession, urls: list[str]) -> None:
    """Raise if one of `urls`, or an ancestor, is the root of a table with a transaction log."""
    directories = set()
    for url in urls:
        scheme_and_host, text = _URL.fullmatch(url).groups()  # type: ignore[union-attr]
        paths = [PurePosixPath(text), *PurePosixPath(text).parents]
        directories |= {f"{scheme_and_host}{path}" for path in paths if path.suffix != ".parquet"}
    for directory, (marker, (table_format, _)) in product(
        sorted(directories), TABLE_MARKERS.items()
    ):
        marker_glob = HadoopPath(session, escape_glob(directory)) / marker.replace("[!", "[^")
        try:
            if marker_glob.expand_glob():
                raise _build_table_format_error(redact_address(directory), table_format)
        except Py4JError as error:
            if not _ACCESS_DENIED.search(str(error)):  # the login may be limited to one directory
                raise


def _build_table_format_error(label: str, table_format: str) -> CfsqlError:
    return CfsqlError(
        f"{label} is {table_format} table, which is not read as files.\n"
        "Pass its name in Spark's catalog, or a DataFrame of it."
    )


def _is_table(session: SparkSession, name: str) -> bool:
    if not _TABLE_NAME.fullmatch(name) or Path(name).exists() or name.endswith(".parquet"):
        return False
    if not session.catalog.tableExists(name):
        raise CfsqlError(f"There is no file or Spark table {format_excerpt(name)}. Check the name.")
    return True


def _open_frame(label: str, rows: DataFrame) -> Source:
    numbered = rows.toDF(*map(get_view_column, range(len(rows.columns))))
    position = functions.monotonically_increasing_id()
    return Source(
        label, numbered.withColumn("position", position), rows.columns, is_file_scan=False
    )


def _add_positions(files: DataFrame, file_order: Column) -> DataFrame:
    """Rename the columns to c0, c1, ... and add `position`: `file_order`, then the row index."""
    position = functions.struct(file_order.alias("file"), functions.col("_metadata.row_index"))
    names = map(get_view_column, range(len(files.columns)))
    return files.select("*", position).toDF(*names, "position")


def _build_file_number(paths: list[Path]) -> Column:
    """Return the 1-based index in `paths` of each row's file."""
    url = functions.col("_metadata.file_path")
    decoded = functions.url_decode(functions.replace(url, functions.lit("+"), functions.lit("%2B")))
    return functions.array_position(functions.lit([f"file:{path}" for path in paths]), decoded)


def _build_partition_columns(
    partitions: list[Partition], file_number: Column, label: str
) -> dict[str, Column]:
    """Return a column for each key. `partitions` has one entry for each file, in order."""
    if len({tuple(entry.key for entry in partition) for partition in partitions}) > 1:
        raise CfsqlError(
            f"The files of {label} have different partition keys.\n"
            "Spark reads them as one table: select files with the same key=value directories."
        )
    columns = {}
    for entries in zip(*partitions, strict=True):
        values = functions.lit([entry.value for entry in entries]).cast("ARRAY<STRING>")
        value = functions.element_at(values, file_number.cast("INT"))
        columns[entries[0].key] = value.cast(entries[0].dtype.replace("VARCHAR", "STRING"))
    return columns


def _open_local_files(cluster: Cluster, source: Any, options: ReadOptions) -> Source:
    """Open files that every executor has at the same path. Identical files are read once."""
    inputs = find_inputs(cluster.driver, source, None)
    paths_by_fingerprint: dict[str, Path] = {}
    partitions: dict[Path, Partition] = {}
    feedback_types: set[Feedback] = set()
    erasures = ErasureRecord.create_empty()
    for source_input in inputs:
        if isinstance(source_input, StoreInput):
            parts = list_parts(cluster.driver, source_input.directory)
            erasures = merge_erasures(parts)
            for part in parts:
                feedback_types.add(part.feedback)
                for batch in part.batches:
                    paths_by_fingerprint.setdefault(batch.fingerprint, part.path)
        elif isinstance(source_input, FileInput):
            names = _read_parquet_schema(source_input.path, source_input.label).names
            assert source_input.path
            partitions[source_input.path] = tuple(
                entry
                for entry in source_input.partition
                if needs_partition_column(names, entry.key, options)
            )
            paths_by_fingerprint.setdefault(source_input.compute_fingerprint(), source_input.path)
        else:
            raise _build_table_format_error(source_input.label, "a Delta Lake")
    distinct_paths = list(dict.fromkeys(paths_by_fingerprint.values()))
    paths = [Path(os.path.abspath(path)) for path in distinct_paths]  # noqa: PTH100
    label = describe_inputs(inputs)
    if len(inputs) > 1 and feedback_types:
        raise CfsqlError(
            f"With {format_option('spark')}, a store is read alone. Load the other files into it"
            " first."
        )
    if not paths:
        raise CfsqlError(f"{label} has no usable rows: it is empty.")
    schema = _read_parquet_schema(paths[0], label)
    for path in paths[1:]:
        if not _read_parquet_schema(path, str(path)).equals(schema):
            raise CfsqlError(
                f"{path} and {paths[0]} differ in their columns or types.\n"
                "Spark reads them as one table: rewrite them with one schema."
            )
    # Spark's own partition discovery would overwrite a column that has a key's name.
    rows = cluster.session.read.parquet(*(escape_glob(convert_to_url(path)) for path in paths))
    file_number = _build_file_number(paths)
    file_partitions = [partitions.get(path, ()) for path in distinct_paths]
    rows = rows.withColumns(_build_partition_columns(file_partitions, file_number, label))
    return Source(
        label,
        _add_positions(rows, file_number),
        rows.columns,
        batch_fingerprints=tuple(paths_by_fingerprint),
        store_feedback=next(iter(feedback_types), None),
        erasures=erasures,
    )


def _read_parquet_schema(path: Path | None, label: str) -> pyarrow.Schema:
    if path and path.is_file():  # if it is a database, pyarrow would release its lock on closing
        validate_file_format(read_first_bytes(path, 32), label)
    try:
        return pyarrow.parquet.read_schema(path or "")
    except (OSError, pyarrow.ArrowInvalid) as error:
        raise CfsqlError(
            f"{label} is not Parquet, which {format_option('spark')} needs.\n"
            "Load it into a store with cfsql load, and train on that."
        ) from error


def _format_source_hint() -> str:
    return f"{format_option('spark')} reads Parquet, a store, a Spark table or a Spark DataFrame."
