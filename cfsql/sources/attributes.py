"""Stages the attributes of `items` or `users` as a table with one row for each ID."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, get_args

from cfsql.db.connection import Connection
from cfsql.db.progress import log
from cfsql.db.templates import Sql, TableName, add_column_aliases, quote_identifier, render_sql
from cfsql.db.workspace import Workspace
from cfsql.errors import CfsqlError
from cfsql.sources.attribute_types import inspect_texts, is_embedding_type, render_attributes
from cfsql.sources.columns.catalog import KnownIds, choose_id_column, choose_item_columns, render_id
from cfsql.sources.columns.mapping import find_column
from cfsql.sources.ids import get_declared_id_type, validate_exact_ids
from cfsql.sources.options import DateOrder, DecimalMark, DetectedFormat, Notation, ReadOptions
from cfsql.sources.scanning import assign_column_names, read_all_columns, read_with_stored_encoding
from cfsql.sources.table import SourceTable, format_excerpt, get_view_column, translate_read_errors
from cfsql.sources.value_formats import list_blank_texts

_TEXT_TYPES = ("VARCHAR", "JSON", "VARCHAR[]")  # the JSON reader gives an array as VARCHAR[]


class AttributeSource(NamedTuple):
    table: SourceTable
    id_value: Sql  # an expression of `table`
    attribute_names: dict[int, str]  # by index in `table`, for each staged column but the ID


class StagedAttributes(NamedTuple):
    table: TableName  # the ID, then an item's `title` if it has one, then the other columns
    notations: dict[str, Notation]  # by lower-case name, for the columns that have one
    source: AttributeSource


def stage_attributes(
    workspace: Workspace,
    source: Any,
    entity_type: str,
    id_type: str,
    options: ReadOptions,
    con: Connection | None = None,
    *,
    event_tables: Sequence[str] = (),
    stored_rows: str | None = None,
    is_update: bool = False,
    stored_format: Mapping[str, Any] | None = None,
) -> StagedAttributes:
    """Create a table of the attributes in `source`, with one row for each ID.

    The ID column is the one that matches the IDs in `event_tables`. In an update, `stored_rows`
    is a query for the model's attributes, if it has any, whose columns retain their types, and
    `stored_format` is the JSON of its `DetectedFormat`, whose options and notations are fallbacks.
    """
    id_name, previous = f"{entity_type}_id", DetectedFormat.from_json(stored_format or {})
    # The other options describe the ratings, and so does a column that is specified by position.
    id_option = options.get_column(entity_type) or ""
    id_options: dict[str, Any] = {} if id_option.isdecimal() else {f"{entity_type}_col": id_option}
    table, rows = read_with_stored_encoding(
        lambda file_options: read_all_columns(workspace, source, file_options, con),
        ReadOptions(encoding=options.encoding, **id_options),
        previous,
    )
    stored = _select_stored_notations(previous, entity_type, options)
    options = previous.complete_options(options, "date_format", "decimal")
    options = previous.add_missing_values(options)
    table = replace(table, view=rows)
    stored_types = _get_attribute_types(workspace, stored_rows, id_name) if stored_rows else {}
    with translate_read_errors(table.label):
        id_index = find_column(table, id_option) if id_options else None
        if id_index is None:
            id_tables = [*event_tables, f"({stored_rows})"] if stored_rows else event_tables
            ids = " UNION ALL ".join(f"SELECT {id_name} AS id FROM {name}" for name in id_tables)
            known = KnownIds(entity_type, id_type, Sql(ids) or None, is_update, stored_types)
            id_index = choose_id_column(table, known)
        get_declared_id_type(table, id_index)  # raises if the type is nested
        validate_exact_ids(table, id_index, add_column_aliases(rows, id=get_view_column(id_index)))
        id_value = render_id(table, id_index, id_type)
        counts = _count_ids(table, id_index, entity_type, id_type)
        if counts["invalid_count"]:  # a row of totals or units must not affect the inferred types
            table = replace(table, view=Sql(f"(FROM {rows} WHERE {id_value} IS NOT NULL)"))

        fixed_names, selected = {id_index: id_name}, list(range(len(table.column_names)))
        if entity_type == "item":
            untyped = replace(table, is_typed=False, view=_hash_embeddings(table))
            selected, title_index = choose_item_columns(untyped, id_index, options, stored_types)
            if title_index is not None:
                fixed_names[title_index] = "title"
        names = assign_column_names(table, fixed_names)
        others = {i: names[i].lower() for i in names if i in selected and i not in fixed_names}
        types = {index: stored_types.get(name) for index, name in others.items()}
        notations = {index: stored[name] for index, name in others.items() if name in stored}
        embeddings = _find_embeddings(table, types, options)
        other_types = {index: types[index] for index in types if index not in embeddings}
        values = render_attributes(table, other_types, options, notations)  # adds to `notations`
        values |= {index: _render_embedding_cell(table, index, options) for index in embeddings}
        for index in fixed_names:
            values[index] = Sql(f"nullif({get_view_column(index)}::VARCHAR, '')")
        values[id_index] = id_value
        select_list = ", ".join(
            f"{values[index]} AS {quote_identifier(names[index])}"
            for index in (*fixed_names, *others)
        )
        section = "most_frequent" if counts["duplicate_count"] else "unique"
        attribute_table = workspace.create_table(
            f"{entity_type}_attribute_rows",
            f"sources/attribute_rows.sql#{section}",
            tables={"input_rows": f"SELECT {select_list} FROM {table.view}"},
        )
        for index, type_name in embeddings.items():
            column = _EmbeddingColumn(table, index, attribute_table, quote_identifier(names[index]))
            column.convert(entity_type, type_name, stored_rows if types[index] else None)
    staged_names = {index: names[index] for index in (*fixed_names, *others) if index != id_index}
    by_name = {others[index]: notation for index, notation in notations.items()}
    return StagedAttributes(
        attribute_table, by_name, AttributeSource(table, id_value, staged_names)
    )


def _select_stored_notations(
    previous: DetectedFormat, entity_type: str, options: ReadOptions
) -> dict[str, Notation]:
    """Return the notations in `previous` that no new value in `options` overrides."""
    overridden: list[str] = []
    for name, literal_type in (("decimal", DecimalMark), ("date_format", DateOrder)):
        if getattr(options, name) not in (None, previous.options.get(name)):
            overridden += get_args(literal_type)
    stored = previous.attribute_notations.get(entity_type, {})
    return {name: notation for name, notation in stored.items() if notation not in overridden}


def _hash_embeddings(table: SourceTable) -> Sql:
    """Return `table.view` with a hash of each embedding, which is slow to profile as text."""
    indexes = [index for index, name in enumerate(table.column_types) if is_embedding_type(name)]
    hashes = ", ".join(
        f"if({cell} IS NULL, NULL, hash({cell})) AS {cell}"
        for cell in map(get_view_column, indexes)
    )
    return Sql(f"(SELECT * REPLACE ({hashes}) FROM {table.view})") if hashes else table.view


def _find_embeddings(
    table: SourceTable, stored_types: Mapping[int, str | None], options: ReadOptions
) -> dict[int, str]:
    """Return the type of each embedding column among `stored_types`, by column index."""
    types = {index: stored or table.column_types[index] for index, stored in stored_types.items()}
    embeddings = {index: name for index, name in types.items() if is_embedding_type(name)}
    new_types = {index: name for index, name in types.items() if not stored_types[index]}
    if texts := [index for index, name in new_types.items() if name in _TEXT_TYPES]:
        path = "sources/attributes/embeddings.sql#text_columns"
        embeddings |= dict.fromkeys(inspect_texts(table, path, texts, options), "FLOAT[]")
    return embeddings


def _render_embedding_cell(table: SourceTable, index: int, options: ReadOptions) -> Sql:
    """Return a list as it is, and any other cell as text, with NULL for one such as N/A."""
    cell = get_view_column(index)
    if table.column_types[index].endswith("]"):
        return cell
    blanks = list_blank_texts(options)
    return render_sql("sources/attributes/embeddings.sql#text", cell=cell, blanks=blanks)


class _EmbeddingColumn(NamedTuple):
    """The column `column_index` of `source`, which is staged as `name` in `table`."""

    source: SourceTable
    column_index: int
    table: TableName
    name: Sql

    def convert(self, entity_type: str, type_name: str, stored_rows: str | None) -> None:
        """Cast it to `type_name`, and raise unless each value is finite and of the usual length.

        `stored_rows` are the model's attributes, if they have this column. They set the length.
        """
        workspace, name = self.source.workspace, self.name
        cells = f"SELECT {entity_type}_id AS id, {name} AS value FROM {self.table}"
        # A list, because a cast to an array would not tell a wrong length from other errors.
        list_type = Sql(f"{type_name.partition('[')[0]}[]")
        path = "sources/attributes/embeddings.sql#vectors"
        is_typed = str(workspace.con.sql(cells).types[1]) == type_name
        create = workspace.create_view if is_typed else workspace.create_table  # parses text once
        vectors = create(
            "typed_vectors" if is_typed else "parsed_vectors",
            path,
            tables={"cells": cells},
            type=list_type,
        )
        stored = f"SELECT {name} AS vector FROM ({stored_rows})" if stored_rows else None
        path = "sources/attributes/embeddings.sql#first_invalid"
        tables = {"vectors": vectors, "stored": stored or f"FROM {vectors} LIMIT 0"}
        for row in workspace.fetch_rows(path, tables=tables):
            raise self._build_error(f"{entity_type} {format_excerpt(row['id'])!r}", row)
        if is_typed:
            return
        attribute_rows = add_column_aliases(self.table, cfsql_id=f"{entity_type}_id")
        workspace.create_table(
            self.table,
            "sources/attributes/embeddings.sql#converted",
            tables={"attribute_rows": attribute_rows, "vectors": vectors},
            column=name,
            type=Sql(type_name),
        )
        workspace.drop_tables(vectors)

    def _build_error(self, entity: str, row: dict[str, Any]) -> CfsqlError:
        """Describe `row`, of sql/sources/attributes/embeddings.sql#first_invalid."""
        problem, remedy = (
            "has NaN, an infinity or a value that is not a number",
            "or omit the column",
        )
        if row["length"] is None:
            problem = "is not a list of numbers"
        elif row["length"] != row["width"]:
            others = "the model's" if row["is_stored_width"] else "the others"
            problem = f"has {row['length']} values, and {others} have {row['width']}"
            remedy = "or train again to change the length" if row["is_stored_width"] else remedy
        column = self.source.describe_column(self.column_index)
        return CfsqlError(
            f"{self.source.label}: the embedding {column} of {entity} {problem}.\n"
            f"Correct it, make it NULL, {remedy}."
        )


def _count_ids(table: SourceTable, id_index: int, entity_type: str, id_type: str) -> dict[str, int]:
    """Count the valid, invalid and duplicate IDs. Warn of invalid ones; raise if all are."""
    tables = {"input_rows": f"SELECT {render_id(table, id_index, id_type)} FROM {table.view}"}
    counts = table.workspace.fetch_row("sources/attribute_rows.sql#id_counts", tables=tables)
    name = table.describe_column(id_index)
    if not counts["valid_count"]:
        raise CfsqlError(
            f"{table.label}: no value of {name} is a valid {entity_type} ID ({id_type}).\n"
            f"Put the IDs in a column named {entity_type}_id."
        )
    if counts["invalid_count"]:
        log.warning(
            f"{table.label}: left out {counts['invalid_count']:,} row(s) whose {name} is blank"
            f" or is not a {id_type}, the type of the events' IDs."
        )
    return counts


def _get_attribute_types(workspace: Workspace, query: str, id_name: str) -> dict[str, str]:
    """Return the type of each column of `query` except `id_name`, by lower-case name."""
    relation = workspace.con.sql(query)
    columns = zip(relation.columns, relation.types, strict=True)
    return {name.lower(): str(dtype) for name, dtype in columns if name != id_name}
