"""Reads the events of any source: scans each input, then parses and fingerprints its tables."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cfsql.db.connection import Connection
from cfsql.db.progress import track_progress
from cfsql.db.templates import ENTITY_TYPES, add_column_aliases
from cfsql.db.workspace import Workspace
from cfsql.errors import CfsqlError, format_option
from cfsql.sources.cells import ScannedTable, add_placeholder_ids, scan_table
from cfsql.sources.columns.mapping import ROLES, ColumnMapping
from cfsql.sources.deduplication import Batch
from cfsql.sources.erasure import ErasureRecord
from cfsql.sources.ids import render_hash_key
from cfsql.sources.options import DetectedFormat, ReadOptions
from cfsql.sources.parsing import ParsedTable, parse_table
from cfsql.sources.readers import FileInput, StoreInput, describe_inputs
from cfsql.sources.readers.discovery import find_inputs
from cfsql.sources.readers.typed import open_parquet
from cfsql.sources.scanning import scan_input
from cfsql.sources.staging import ParsedSource, StagedSource
from cfsql.sources.store_format import (
    COLUMN_ROLES,
    Part,
    create_snapshot,
    list_sibling_parts,
    merge_erasures,
)
from cfsql.sources.table import translate_read_errors


def stage_ratings(
    workspace: Workspace,
    source: Any,
    options: ReadOptions,
    con: Connection | None = None,
    erasures: ErasureRecord | None = None,
) -> StagedSource:
    """Read and stage `source` for a new model. `erasures` is the replaced model's record."""
    parsed = read_ratings(workspace, source, options, con)
    return parsed.stage(parsed.infer_id_types(), erasures=erasures)


def read_ratings(
    workspace: Workspace,
    source: Any,
    options: ReadOptions,
    con: Connection | None,
    stored_format: Mapping[str, Any] | None = None,
) -> ParsedSource:
    """Parse every table of `source`. `stored_format` is the JSON of an earlier `DetectedFormat`."""
    if options.skip_col and not options.wide:
        raise CfsqlError(
            f"{format_option('skip_col')} applies only to a matrix."
            f" Add {format_option('wide', True)}, or remove it."
        )
    previous = None if stored_format is None else DetectedFormat.from_json(stored_format)
    previous_names = previous.column_names if previous else {}
    column_names = [options.get_column(role) or previous_names.get(role, "") for role in ROLES]
    inputs = find_inputs(workspace, source, con, outer_keys=column_names)
    label = describe_inputs(inputs)
    if previous:
        options = previous.add_missing_values(options)
    entries, files = list[ParsedTable | ScannedTable](), {}
    paths = (each.path for each in inputs if isinstance(each, FileInput) and each.path)
    store_parts = list_sibling_parts(workspace, paths)  # their erasures apply to any one part
    for source_input in track_progress(inputs, "Reading"):
        with translate_read_errors(source_input.label):
            if isinstance(source_input, StoreInput):
                parts = create_snapshot(workspace, source_input.directory)
                store_parts += parts
                entries += [_parse_part(workspace, part, source_input.label) for part in parts]
                continue
            if isinstance(source_input, FileInput):
                source_input = source_input.decompress(workspace)
        if scanned := scan_input(workspace, source_input, options, previous):
            if isinstance(source_input, FileInput):
                files[len(entries)] = source_input
            entries.append(scanned)
            previous = previous or scanned.mapping.get_format()
    with translate_read_errors(label):
        unparsed = (entry for entry in entries if isinstance(entry, ScannedTable))
        add_placeholder_ids([each for each in unparsed if not each.mapping.options.wide], label)
    tables = _parse_tables(workspace, entries, previous or DetectedFormat())
    # An empty table must not affect the ID types, so it takes those of the first nonempty one.
    if id_types := next((table.id_types for table in tables if table.row_count), None):
        tables = [each if each.row_count else replace(each, id_types=id_types) for each in tables]
    is_store = len(inputs) == 1 and isinstance(inputs[0], StoreInput)
    erasures = merge_erasures(store_parts)
    return ParsedSource(workspace, label, tables, options, files, is_store, erasures)


def _parse_tables(
    workspace: Workspace, entries: list[ParsedTable | ScannedTable], previous: DetectedFormat
) -> list[ParsedTable]:
    """Parse the scanned entries in order, each with the format of those before it."""
    tables = []
    for entry in entries:
        if isinstance(entry, ScannedTable):
            with translate_read_errors(entry.mapping.label):
                table = parse_table(entry, previous)
                batch = Batch(_compute_fingerprint(workspace, table), table.row_count)
            entry, previous = replace(table, batches=(batch,)), table.detected_format
        tables.append(entry)
    return tables


def _compute_fingerprint(workspace: Workspace, table: ParsedTable) -> str:
    keys = {
        f"{entity}_key": render_hash_key(f"{entity}_id", table.id_types[entity])
        for entity in ENTITY_TYPES
    }
    tables = {"parsed": add_column_aliases(table.view, **keys)}
    row = workspace.fetch_row("sources/overlap/batches.sql#fingerprint", tables=tables)
    return row["fingerprint"]


def _parse_part(workspace: Workspace, part: Part, label: str) -> ParsedTable:
    """Parse a store's part. Its footer replaces detection, and its times are not checked again."""
    id_types = [part.id_types[entity] for entity in ENTITY_TYPES]
    table = open_parquet(workspace, part.path, label, id_types)
    roles = (*ENTITY_TYPES, *(COLUMN_ROLES[name] for name in part.columns))
    indexes = {role: index for index, role in enumerate(roles)}
    mapping = ColumnMapping(table, ReadOptions(), True, indexes)
    return replace(
        parse_table(scan_table(mapping), DetectedFormat()),
        batches=part.batches,
        day_range=(),
        feedback=part.feedback,
        detected_format=DetectedFormat.from_json(part.detected_format),
    )
