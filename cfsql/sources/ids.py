"""The SQL types of IDs: inference from text, widening between sources, and lossless casts."""

from collections.abc import Iterable
from dataclasses import dataclass

from cfsql.db.connection import Relation
from cfsql.db.templates import Sql, add_column_aliases, format_literal
from cfsql.db.workspace import Workspace
from cfsql.errors import CfsqlError
from cfsql.sources.table import SourceTable, format_excerpt
from cfsql.sources.value_formats import BLANK_IDS

_UP_TO_BIGINT = {"TINYINT", "SMALLINT", "INTEGER", "BIGINT", "UTINYINT", "USMALLINT", "UINTEGER"}
INTEGER_TYPES = _UP_TO_BIGINT | {"UBIGINT", "HUGEINT"}
# Among numbers or UUIDs these mean a missing ID. Among other text they may be names.
_MISSING_ID_TEXTS = ("na", "n/a", "nan", "null", "none", "<na>", "-", "total", "grand total")
# From these values up, a floating-point type rounds different integers to the same number.
_EXACT_INTEGER_LIMITS = {"FLOAT": 2**24, "DOUBLE": 2**53}


@dataclass(frozen=True)
class IdType:
    name: str
    is_integral: bool = False  # a fractional type that holds only integers, as pandas produces

    @property
    def normalized_name(self) -> str:
        return "BIGINT" if self.is_integral else self.name


def is_fractional(type_name: str) -> bool:
    return type_name in ("FLOAT", "DOUBLE") or type_name.startswith("DECIMAL")


def is_nested(type_name: str) -> bool:
    return type_name.endswith("]") or type_name.startswith(("STRUCT", "MAP", "UNION"))


def find_common_type(id_types: Iterable[IdType]) -> str:
    """Return the narrowest type in which distinct IDs of `id_types` remain distinct."""
    id_types = list(id_types)
    for names in ({each.name for each in id_types}, {each.normalized_name for each in id_types}):
        if len(names) == 1:
            return names.pop()
    if names <= _UP_TO_BIGINT:
        return "BIGINT"
    return "HUGEINT" if names <= INTEGER_TYPES else "VARCHAR"


def widen_id_type(
    workspace: Workspace, id_name: str, existing_type: str, views: Iterable[tuple[Sql, IdType]]
) -> str:
    """Return `existing_type`, or a wider type if the column `id_name` of a parsed view needs it."""
    required_types = [IdType(existing_type)]
    for view, id_type in views:
        if existing_type not in ("VARCHAR", id_type.name):
            texts = (
                f"SELECT {render_as_text(id_name, id_type.name)} AS text FROM {view} WHERE usable"
            )
            if find_uncastable_ids(workspace, texts, existing_type).limit(1).fetchall():
                required_types.append(IdType(id_type.normalized_name))
    return find_common_type(required_types)


def find_uncastable_ids(workspace: Workspace, texts: str, type_name: str) -> Relation:
    """Return the values of the column `text` of `texts` that a cast to `type_name` would alter."""
    return workspace.build_relation(
        "sources/ids.sql#uncastable", tables={"texts": texts}, id_type=Sql(type_name)
    )


def has_normalized_integers(workspace: Workspace, table: str, id_name: str) -> bool:
    """Return True if the text IDs in `id_name` write integers as 17850 and never as 17850.0."""
    tables = {"ids": add_column_aliases(table, id=id_name)}
    return bool(
        workspace.fetch_row("sources/ids.sql#is_normalized", tables=tables)["is_normalized"]
    )


def cast_id_columns(query: str, current_types: dict[str, str], new_types: dict[str, str]) -> Sql:
    """Return `query` with its ID columns in `new_types`. Both mappings are by entity type."""
    casts = [
        f"{render_as_text(f'{entity}_id', current_types[entity])} AS {entity}_id"
        if type_name == "VARCHAR"
        else f"CAST({entity}_id AS {type_name}) AS {entity}_id"
        for entity, type_name in new_types.items()
    ]
    return Sql(f"SELECT * REPLACE ({', '.join(casts)}) FROM ({query})")


def render_as_text(value: str, type_name: str) -> Sql:
    """Return `value` cast to text. The DOUBLE 17850.0 becomes '17850', as in any other type."""
    return Sql(f"id_text({value})" if is_fractional(type_name) else f"CAST({value} AS VARCHAR)")


def render_as_id(text: str, type_name: str) -> Sql:
    """Return `text` cast to `type_name`, or NULL if invalid: 7.5 is not 8, and 007 is not 7."""
    is_integer = type_name in INTEGER_TYPES or type_name in ("UHUGEINT", "BIGNUM")
    text = f"filter_integer_text({text})" if is_integer else f"nullif({text}, '')"
    return Sql(f"try_cast({text} AS {type_name})")


def render_blank_as_null(text: str) -> str:
    """Return the ID `text`, or NULL for one such as #N/A. The first WHEN is only a fast path."""
    is_blank = f"list_contains({format_literal(BLANK_IDS)}, {text})"
    return f"CASE WHEN {text} >= '0' THEN {text} WHEN NOT {is_blank} THEN {text} END"


def render_hash_key(id_name: str, id_type: IdType) -> Sql:
    """Return the column `id_name`, cast so that 7 has the same hash in any numeric type."""
    fits_bigint = id_type.normalized_name in _UP_TO_BIGINT
    return Sql(f"CAST({id_name} AS BIGINT)" if fits_bigint else id_name)


def get_declared_id_type(table: SourceTable, index: int) -> str:
    """Return the declared type of the ID column `index`. Raise CfsqlError if it is nested."""
    if is_nested(table.column_types[index]):
        raise CfsqlError(
            f"{table.label}: {table.describe_column(index)} holds lists or objects, not IDs.\n"
            "Unnest it, so that each row has one user and one item."
        )
    return table.column_types[index]


def validate_exact_ids(table: SourceTable, index: int, ids: str) -> None:
    """Reject IDs that floating point may have merged. They are in the column `id` of `ids`."""
    type_name = (
        table.column_types[index] if table.is_typed else "DOUBLE"
    )  # text may be an exported DOUBLE
    if (limit := _EXACT_INTEGER_LIMITS.get(type_name)) is None:
        return
    query = table.workspace.build_relation(
        "sources/ids.sql#inexact", tables={"ids": ids}, limit=limit
    )
    if rows := query.fetchall():
        raise CfsqlError(
            f"{table.label}: {table.describe_column(index)} has the floating-point id"
            f" {format_excerpt(rows[0][0])}. From {limit:,} up, a {type_name} rounds different IDs"
            " to the same number.\n"
            "Export the IDs again as integers or as text, with no conversion to floating point."
        )


def infer_id_type(table: SourceTable, index: int, texts: str) -> str:
    """Return BIGINT, UUID or VARCHAR: the first that fits the column `text` of `texts`."""
    # Concatenated files repeat their header.
    ignored = [text.lower() for text in (*_MISSING_ID_TEXTS, *BLANK_IDS, table.column_names[index])]
    for type_name in ("BIGINT", "UUID"):
        mismatches = table.workspace.build_relation(
            "sources/ids.sql#type_mismatch",
            tables={"texts": texts},
            is_uuid=type_name == "UUID",
            ignored=ignored,
        )
        if not mismatches.fetchall():
            return type_name
    return "VARCHAR"
