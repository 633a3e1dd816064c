"""Parses, validates and filters a source on the cluster, by the rules of cfsql.sources."""

import re
from dataclasses import replace
from functools import partial

from pyspark.sql import functions
from pyspark.sql.types import NumericType

from cfsql.db.templates import ENTITY_TYPES, Sql, TableName, add_column_aliases, render_sql
from cfsql.errors import CfsqlError, format_option
from cfsql.sources import ReadOptions, StagedSource
from cfsql.sources.cells import build_role_aliases, detect_placeholder_ids, mask_placeholders
from cfsql.sources.columns.mapping import ColumnMapping
from cfsql.sources.columns.selection import choose_columns
from cfsql.sources.deduplication import (
    append_duplicates,
    create_dropped_table,
    fetch_event_bounds,
    warn_of_duplicates,
)
from cfsql.sources.erasure import ErasureFilter, ErasureRecord, warn_of_erased_events
from cfsql.sources.feedback import BINS_PER_UNIT, HISTOGRAM_LIMIT, has_event_quantities
from cfsql.sources.ids import IdType
from cfsql.sources.options import DetectedFormat
from cfsql.sources.parsing import build_parsed_table
from cfsql.sources.staging import ParsedSource
from cfsql.sources.store_format import COLUMN_ROLES
from cfsql.sources.table import SourceTable, generate_unique_name
from cfsql.sources.value_formats import (
    BLANKS,
    detect_time_unit,
    list_blank_ratings,
    list_missing_days,
)
from cfsql.spark.cluster import Cluster, compute_sample_fraction, register_view
from cfsql.spark.source import Source

_TEXT_OPTIONS = ("wide", "skip_col", "encoding", "delimiter", "header", "decimal", "date_format")
_SUPPORTED_ID_TYPE = re.compile(r"string|(tiny|small|big)?int|decimal\(\d+,0\)")
_DUCKDB_TYPES = {"string": "VARCHAR", "int": "INTEGER"}  # the other names differ only in case
_NUMBER = re.compile(r"[-+]?\d*\.?\d+")
_MAX_SAMPLE_TEXT_LENGTH = 100


def stage_source(cluster: Cluster, source: Source, options: ReadOptions) -> StagedSource:
    """Create a view of the usable rows of `source`, which is the result's `events`."""
    if name := next((name for name in _TEXT_OPTIONS if getattr(options, name)), None):
        raise CfsqlError(
            f"{format_option(name)} cannot be used with {format_option('spark')}.\n"
            "Pass it to cfsql load, and train on that store."
        )
    mapping = _map_columns(cluster, source, options)
    id_types = {entity_type: _get_id_type(mapping, entity_type) for entity_type in ENTITY_TYPES}
    cells, has_quantities = _create_cells_view(cluster, source, mapping, id_types)
    histogram_query = render_sql(
        "sources/values/histogram.sql",
        tables={"parsed": cells},
        steps=BINS_PER_UNIT,
        limit=HISTOGRAM_LIMIT,
    )
    histogram = cluster.build_frame(histogram_query).collect()
    for role, expected in (("rating", "rating"), ("time", "time"), ("order", "whole number")):
        if any(row[f"bad_{role}"] for row in histogram):
            column = mapping.table.describe_column(mapping.roles[role])
            raise CfsqlError(
                f"{source.label}: Spark cannot read every value of {column} as a {expected}.\n"
                f"Cast the column first, or name another with {format_option(role + '_col')}."
            )
    typed_ids = {entity_type: IdType(dtype) for entity_type, dtype in id_types.items()}
    parsed = build_parsed_table(mapping, cells, typed_ids, has_quantities, histogram)
    if source.store_feedback:
        parsed = replace(parsed, feedback=source.store_feedback, day_range=())
    if not parsed.row_count:
        raise CfsqlError(f"{source.label} has no row with a user, an item and a rating.")
    cluster.set_shuffle_partitions(parsed.row_count)
    events = cluster.create_view("events", "spark/staging.sql#events", tables={"cells": cells})
    parsed_source = ParsedSource(cluster.driver, source.label, [parsed], options)
    staged = parsed_source.validate_and_describe(events, id_types)
    return replace(staged, batch_fingerprints=source.batch_fingerprints)


def _map_columns(cluster: Cluster, source: Source, options: ReadOptions) -> ColumnMapping:
    names, types = source.column_names, [dtype for _, dtype in source.rows.drop("position").dtypes]
    table = SourceTable(
        cluster.driver, source.label, Sql(), names, types, is_typed=True, cluster=cluster
    )
    store_format = None
    if source.store_feedback:  # a store's columns were validated when it was loaded
        roles = {"user_id": "user", "item_id": "item", **COLUMN_ROLES}
        store_format = DetectedFormat({roles[name]: name for name in names})
    return choose_columns(table, options, store_format, partial(_download_sample, cluster, source))


def _download_sample(
    cluster: Cluster, source: Source, table: SourceTable, row_count: int, is_random: bool
) -> SourceTable:
    """Return `table` with a driver-side view of the first or of random rows, as text."""
    rows, names = source.rows, source.rows.drop("position").columns
    if is_random:
        rows = rows.orderBy(functions.xxhash64("position")).limit(row_count).orderBy("position")
    texts = [
        rows[name].cast("string").substr(1, _MAX_SAMPLE_TEXT_LENGTH).alias(name) for name in names
    ]
    view = generate_unique_name()
    cluster.driver.con.register(view, rows.select(texts).limit(row_count).toArrow())
    return replace(table, view=view)


def _get_id_type(mapping: ColumnMapping, entity_type: str) -> str:
    """Return DuckDB's name for the type of the user or item column."""
    table, index = mapping.table, mapping.roles[entity_type]
    dtype = table.column_types[index]
    if not _SUPPORTED_ID_TYPE.fullmatch(dtype):
        raise CfsqlError(
            f"{table.label}: {table.describe_column(index)} has the type {dtype}, and on Spark IDs"
            " must be integers or text.\nCast it to one of those."
        )
    return _DUCKDB_TYPES.get(dtype, dtype.upper())


def _create_cells_view(
    cluster: Cluster, source: Source, mapping: ColumnMapping, id_types: dict[str, str]
) -> tuple[TableName, bool]:
    """Return a view of all rows, parsed, and whether the rating column has event quantities."""
    roles, options = mapping.roles, mapping.options
    columns = (f"{value} AS {name}" for name, value in build_role_aliases(roles).items())
    rows = source.rows.selectExpr(*columns, "position")
    create = register_view if source.is_file_scan else cluster.write_table
    source_rows = create("source_rows", rows)
    id_columns = {
        f"{entity_type}_id": _build_id_expression(source, source_rows, mapping, entity_type, dtype)
        for entity_type, dtype in id_types.items()
    }
    has_quantities = False
    if "event" in roles and "rating" in roles:
        counts = cluster.fetch_row(
            "spark/staging.sql#rating_counts", tables={"source_rows": source_rows}
        )
        has_quantities = has_event_quantities(
            mapping, counts["rated_row_count"], counts["row_count"]
        )
    cells = cluster.create_view(
        "cells",
        "spark/cells.sql",
        tables={"timed_rows": _select_with_times(cluster, source_rows, id_columns)},
        blank_ratings=list_blank_ratings(options),
        blanks=BLANKS,
        has_quantities=has_quantities,
        has_ratings="rating" in roles and not has_quantities,
        missing_ratings=[float(value) for value in options.missing if _NUMBER.fullmatch(value)],
        missing_days=list_missing_days(options),
    )
    return cells, has_quantities


def _build_id_expression(
    source: Source, source_rows: TableName, mapping: ColumnMapping, entity_type: str, dtype: str
) -> str:
    """Return the ID, or NULL if it is blank or a placeholder. Records those in `mapping`."""
    column = f"raw_{entity_type}"
    expression = f"if(trim({column}) = '', NULL, {column})" if dtype == "VARCHAR" else column
    if source.store_feedback:
        return expression
    id_texts = add_column_aliases(source_rows, id=f"CAST({column} AS VARCHAR)")
    if placeholder_ids := detect_placeholder_ids(mapping, entity_type, id_texts, source.label):
        mapping.placeholder_ids[entity_type] = placeholder_ids
    return mask_placeholders(mapping, entity_type, expression, dtype)


def _select_with_times(cluster: Cluster, source_rows: TableName, columns: dict[str, str]) -> Sql:
    """Return a query of `source_rows` that adds `columns` and the UTC timestamp `event_time`."""
    time_type = cluster.session.table(source_rows).schema["raw_time"].dataType
    if not isinstance(time_type, NumericType):
        time = "CAST(try_cast(raw_time AS TIMESTAMPTZ) AS TIMESTAMP)"
        return add_column_aliases(source_rows, **columns, event_time=time)
    cells = add_column_aliases(source_rows, time_number="CAST(raw_time AS DOUBLE)")
    bounds = cluster.fetch_row("spark/staging.sql#time_range", tables={"source_rows": source_rows})
    query = render_sql(
        "sources/values/numeric_times.sql", tables={"cells": cells}, unit=detect_time_unit(**bounds)
    )
    return add_column_aliases(f"({query})", **columns, event_time="number_time")


def drop_erased_events(
    cluster: Cluster, staged: StagedSource, record: ErasureRecord
) -> StagedSource:
    """Filter `staged.events`. The driver matches their distinct user IDs against `record`."""
    staged, events = replace(staged, erasures=record), staged.events
    if not record.has_erasures:
        return staged
    users = cluster.write_table(
        "distinct_users", cluster.session.table(events).select("user_id").distinct()
    )
    erasures = ErasureFilter.create(cluster.driver, record, f"FROM {cluster.download_table(users)}")
    cluster.drop_tables(users)
    if not cluster.driver.count_rows(erasures.table):
        return staged
    # With a time zone, the cutoff has the type of the cluster's timestamps.
    columns = "user_id, CAST(cutoff AS TIMESTAMPTZ) AS cutoff"
    cluster.create_table_as(erasures.table, f"SELECT {columns} FROM {erasures.table}")
    cluster.write_table(events, cluster.build_frame(erasures.select_events(events)))
    row_count = cluster.count_rows(events)
    warn_of_erased_events(staged.label, staged.row_count - row_count)
    return replace(staged, row_count=row_count)


def drop_duplicate_events(cluster: Cluster, source: Source, staged: StagedSource) -> StagedSource:
    """Retain one copy of the events that several files have, as rolling exports do."""
    # A store was deduplicated when it was loaded.
    if source.store_feedback or not source.is_file_scan or len(source.rows.inputFiles()) < 2:
        return staged
    if not (files := _find_overlapping_files(cluster, staged)):
        return staged
    events = cluster.create_table(
        staged.events,
        "spark/overlap.sql#deduplicated_events",
        tables={"events": staged.events},
        overlapping_files=files,
        is_explicit=staged.feedback == "explicit",
    )
    row_count = cluster.count_rows(events)
    warn_of_duplicates(staged.label, staged.row_count - row_count)
    return replace(staged, row_count=row_count)


def _find_overlapping_files(cluster: Cluster, staged: StagedSource) -> list[int | str]:
    """Run one machine's deduplication on a sample of users, and return the files to deduplicate."""
    driver, con = cluster.driver, cluster.driver.con
    sample = cluster.create_table(
        "event_sample",
        "spark/overlap.sql#event_sample",
        tables={"events": staged.events},
        fraction=compute_sample_fraction(staged.row_count),
        seed=driver.seed,
    )
    tables = {"sampled": f"FROM {cluster.download_table(sample)}"}
    events = driver.create_table("source_events", "spark/overlap.sql#sample_batches", tables=tables)
    existing = driver.create_table_as(
        "existing_events", f"SELECT * EXCLUDE (batch) FROM {events} LIMIT 0"
    )
    dropped = create_dropped_table(driver)
    batches = con.sql(f"SELECT DISTINCT batch FROM {events}").fetchall()
    labels = {batch: f"file {batch} of {staged.label}" for (batch,) in batches}
    is_explicit = staged.feedback == "explicit"
    append_duplicates(driver, dropped, events, existing, labels, is_explicit=is_explicit)
    # With a time of day or an order, equal rows are always one event. Every file is then selected,
    # because the sample may miss the few rows that two files share.
    bounds, rows = fetch_event_bounds(driver, events, existing), con.table(events)
    if not (bounds["has_clock"] or bounds["has_order"]):
        rows = rows.join(con.table(dropped), "position", how="semi")
    files = [file for (file,) in rows.select("file").distinct().fetchall()]
    driver.drop_tables(events, existing, dropped)
    cluster.drop_tables(sample)
    return files
