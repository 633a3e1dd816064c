"""Builds the TF-IDF profiles of the users' or the items' attributes."""

import re

from cfsql.algorithms.base import Embeddings, Profiles, TrainingContext
from cfsql.db.templates import TableName, quote_identifier
from cfsql.db.workspace import Workspace
lazy from cfsql.algorithms.content.embeddings import append_centroid_terms, read_embeddings
lazy from cfsql.sources.attribute_types import is_embedding_type

_ORDERED_TYPE = re.compile(r"U?\w*INT(EGER)?|FLOAT|DOUBLE|DECIMAL\([\d, ]+\)|DATE|TIMESTAMP[\w ]*")
_IGNORED_TYPE = re.compile(r"BLOB|GEOMETRY.*")
# A number in brand_id or postCode is a category: brand 7 is no nearer to 8 than to 90.
_CODE_COLUMN_NAME = re.compile(
    r"((?i:(^|[\W_])(id|key|no|sku|ean|upc|gtin|isbn\d*|zip)|code)|(?<=[a-z])(Id|ID|Key|No))$"
)


def build_profiles(context: TrainingContext, entity_type: str) -> Profiles:
    """Return the profiles of the table <entity_type>_attributes. They outlive the current scope."""
    workspace, statistics = context.workspace, context.statistics
    row_count = statistics.user_count if entity_type == "user" else statistics.item_count
    attributes = f"{entity_type}_attributes"
    relation = workspace.con.table(attributes)
    columns = list(zip(relation.columns, map(str, relation.types), strict=True))[2:]  # no idx, ID
    terms = workspace.create_table("terms", "algorithms/content/tokenizers.sql#empty")
    embeddings: dict[int, Embeddings] = {}
    for field, (name, dtype) in enumerate(columns, start=1):
        values = (
            f"SELECT {entity_type}_idx AS idx, {quote_identifier(name)} AS value FROM {attributes}"
        )
        if is_embedding_type(dtype):
            embeddings[field] = read_embeddings(context, values, row_count)
            append_centroid_terms(workspace, terms, embeddings[field], field)
        elif not _IGNORED_TYPE.fullmatch(dtype):
            path = "algorithms/content/attribute_column.sql#cells"
            cells = workspace.create_table("cells", path, tables={"attribute": values})
            path = _choose_tokenizer(workspace, cells, name, dtype)
            workspace.append_rows(terms, path, tables={"cells": cells}, field=field)
    table = workspace.create_table(
        f"main.{entity_type}_profiles",
        "algorithms/content/profiles.sql",
        tables={"terms": terms},
        embedding_fields=list(embeddings),
    )
    workspace.drop_tables(terms)
    return Profiles(table, list(embeddings.values()))


def _choose_tokenizer(workspace: Workspace, cells: TableName, name: str, dtype: str) -> str:
    """Return the SQL path that makes terms of `cells`, the values of the column `name`."""
    column = workspace.fetch_row(
        "algorithms/content/attribute_column.sql#classification", tables={"cells": cells}
    )
    if column["is_flag"]:
        return "algorithms/content/tokenizers.sql#flag"
    if _ORDERED_TYPE.fullmatch(dtype) and not _CODE_COLUMN_NAME.search(name):
        return "algorithms/content/number_terms.sql"
    if dtype == "VARCHAR" and column["is_prose"]:
        return "algorithms/content/tokenizers.sql#words"
    return "algorithms/content/tokenizers.sql#labels"
