"""Reads a call's pairs and boosts from outside the model's database, such as from a file."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cfsql.client.rules import merge_boosts, validate_boost_columns
from cfsql.db.connection import Connection, Relation, RuntimeOptions
from cfsql.db.templates import render_sql
from cfsql.options import reject_unknown_options
lazy from cfsql.client.model import Model
lazy from cfsql.db.workspace import open_workspace
lazy from cfsql.sources import ReadOptions, stage_pairs
lazy from cfsql.sources.attribute_types import render_attributes
lazy from cfsql.sources.columns.catalog import KnownIds, choose_id_column, render_id
lazy from cfsql.sources.scanning import read_all_columns
lazy from cfsql.sources.table import translate_read_errors


def select_pair(model: Model, user: Any, item: Any) -> Relation:
    object_names = model.manifest.object_names
    return model.con.sql(render_sql("client/ids.sql#pair", object_names, user=user, item=item))


def read_pairs(model: Model, source: Any, **options: Any) -> Relation:
    """Return every row and column of `source`, on the model's connection."""
    read_options, runtime_options = ReadOptions.pop_from(options), RuntimeOptions.pop_from(options)
    reject_unknown_options(options, ReadOptions, RuntimeOptions)
    con = model.caller_connection
    with open_workspace(runtime_options) as workspace:
        stage_pairs(workspace, source, "pairs", read_options, con, id_types=model.manifest.id_types)
        workspace.con.execute("SET arrow_lossless_conversion = true")
        return model.con.from_arrow(workspace.con.table("pairs").to_arrow_table())


def read_boosts(source: Any, con: Connection | None) -> Mapping[Any, Any] | None:
    """Return the boosts in `source`, such as a file, by user (None for all) and item."""
    if source is None or isinstance(source, Mapping):
        return source
    with open_workspace(RuntimeOptions()) as workspace:
        table, view = read_all_columns(workspace, source, ReadOptions(), con)
        table = replace(table, view=view)
        validate_boost_columns(table.column_names, required={"boost"})
        with translate_read_errors(table.label):
            names = [name.lower() for name in table.column_names]
            has_users, boost_index = "user_id" in names, names.index("boost")
            user_id = render_id(table, names.index("user_id"), "VARCHAR") if has_users else "NULL"
            id_index = choose_id_column(table, KnownIds("item", "VARCHAR"))
            item_id = render_id(table, id_index, "VARCHAR")
            boost = render_attributes(table, {boost_index: None}, ReadOptions())[boost_index]
            rows = workspace.con.sql(f"SELECT {user_id}, {item_id}, {boost} FROM {view}").fetchall()
    return merge_boosts(rows, has_users=has_users)
