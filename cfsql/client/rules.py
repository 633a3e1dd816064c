"""Validates a list's size and rules, and formats them as the named arguments of a SQL call."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Annotated, Any, ClassVar, Self

import duckdb

from cfsql.client.ids import format_id_list, format_ids, list_id_texts
from cfsql.client.tables import convert_to_relation, is_table
from cfsql.db.connection import Connection, Relation
from cfsql.db.templates import Sql, format_literal, prepend_ctes, quote_identifier, render_sql
from cfsql.errors import CfsqlError, format_option, format_suggestion
from cfsql.manifest import read_manifest
from cfsql.options import Option, Options
from cfsql.serving.signatures import MAX_DIVERSITY_LIST_SIZE

Ids = Iterable[Any] | Relation | None
type Boosts = dict[tuple[str | None, str], float]  # by user, or None for every user, and item
# Bounds the memory of a query that diversifies many lists, at a few hundred bytes for each pair.
MAX_PAIRS_PER_QUERY = 1_000_000
_SEEN_MODES = ("exclude", "include", "only")
_RULE_NAMES = (
    "among",
    "excluding",
    "pinned",
    "seen",
    "where",
    "boost",
    "cap_by",
    "cap",
    "diversity",
    "promote",
    "promote_fraction",
)


@dataclass(frozen=True)
class Reranking(Options):
    """The re-ranking options, except `boost`, which is a table."""

    title: ClassVar[str] = "Re-ranking"

    cap_by: Annotated[
        str | None, Option("A column of --items: limit the items with one value of it.")
    ] = None
    cap: Annotated[int | None, Option("That limit, in each list. Default: 1.", 1)] = None
    diversity: Annotated[
        float | None,
        Option("From 0 to 1: demote items that are similar to a higher-ranked one.", 0, 1),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cap and not self.cap_by:
            raise CfsqlError(
                f"{format_option('cap')} needs {format_option('cap_by')}, the column of"
                f" {format_option('items')} whose values it limits."
            )

    @property
    def specified_values(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value}


@dataclass(frozen=True)
class Promotion(Options):
    """The options of a quota for new or sponsored items, in the lists of users and baskets."""

    title: ClassVar[str] = "Re-ranking"

    promote: Annotated[
        tuple[str, ...] | None, Option("An item that may fill the quota of each list. Repeatable.")
    ] = None
    promote_fraction: Annotated[
        float | None, Option("That quota, as a fraction of the list. Default: 0.2.", 0, 1)
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.promote_fraction is not None and self.promote is None:
            raise CfsqlError(
                f"{format_option('promote_fraction')} needs {format_option('promote')},"
                " the items that fill the quota."
            )

    @property
    def specified_values(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class Rules:
    n: int
    seen: str
    item_lists: dict[str, str]  # among, excluding, pinned and promote, as SQL
    reranking: dict[str, Any]  # cap_by, cap and diversity
    boosts: Boosts | None
    promote_fraction: float | None

    @classmethod
    def parse(
        cls,
        con: Connection,
        model_name: str,
        n: int,
        *,
        among: Ids = None,
        excluding: Ids = None,
        where: str | None = None,
        pinned: Ids = None,
        seen: str = "exclude",
        boost: Any = None,
        promote: Ids = None,
        promote_fraction: float | None = None,
        **reranking_options: Any,
    ) -> Self:
        """Validate the rules in Python, since a failed query aborts the caller's transaction."""
        reranking = Reranking.pop_from(reranking_options)
        if name := next(iter(reranking_options), None):
            raise CfsqlError(f"There is no rule {name!r}. {format_suggestion(name, _RULE_NAMES)}")
        n = _parse_list_size(n, reranking)
        if seen not in _SEEN_MODES:
            raise CfsqlError(
                f"seen cannot be {seen!r}. {format_suggestion(str(seen), _SEEN_MODES)}"
            )
        if reranking.cap_by:
            validate_cap_by(
                reranking.cap_by, con.sql(f"FROM {quote_identifier(model_name, 'items')}").columns
            )
        if where is not None:
            among = _select_items_where(con, model_name, where, among)
        promoted = None if promote is None else tuple(list_id_texts(promote, "item"))
        fraction = Promotion(promoted, promote_fraction).promote_fraction
        arguments = {
            "among": among,
            "excluding": excluding,
            "pinned": pinned,
            "promote": promoted or None,
        }
        item_lists: dict[str, str] = {
            k: format_id_list(v, "item") for k, v in arguments.items() if v is not None
        }
        boosts = None if boost is None else parse_boosts(con, boost)
        return cls(
            n, seen, item_lists, reranking.specified_values, boosts, fraction if promoted else None
        )

    @property
    def has_reranking(self) -> bool:
        return bool(self.reranking) or self.boosts is not None

    @property
    def has_promotion(self) -> bool:
        return "promote" in self.item_lists

    @property
    def min_format_version(self) -> int:
        """The oldest model format whose macros apply these rules."""
        if self.has_promotion or any(user is not None for user, _ in self.boosts or ()):
            return 3
        return 2 if self.has_reranking else 1

    @cached_property
    def _boost_query(self) -> Sql:
        rows = [
            {"user_id": user, "item_id": item, "boost": factor}
            for (user, item), factor in (self.boosts or {}).items()
        ]
        return render_sql("client/boosts.sql", json=format_literal(json.dumps(rows)))

    @property
    def diversity_pair_count(self) -> int:
        """The pairs of items that one list compares (see sql/serving/reranking/pool.sql)."""
        return max(40, 3 * self.n) ** 2 // 2 if "diversity" in self.reranking else 0

    @property
    def is_empty(self) -> bool:
        """Whether no rule is set, so that a list is a prefix of a shortlist."""
        return not (self.item_lists or self.has_reranking or self.seen != "exclude")

    def format_call(self, macro: str, *arguments: str, **named: str) -> Sql:
        """Return a query that calls `macro` with `arguments`, `named` and the rules."""
        constants, tables = {"n": self.n, **self.reranking}, {}
        if self.seen != "exclude":
            constants["seen"] = self.seen
        if self.promote_fraction is not None:
            constants["promote_fraction"] = self.promote_fraction
        if self.boosts is not None:
            constants["boost"] = "cfsql_input_boosts"
            tables["cfsql_input_boosts"] = self._boost_query
        named |= self.item_lists | {key: format_literal(each) for key, each in constants.items()}
        texts = [*arguments, *(f"{name} := {value}" for name, value in named.items())]
        return prepend_ctes(tables, f"FROM {macro}({', '.join(texts)})")


def _parse_list_size(n: Any, reranking: Reranking) -> int:
    if isinstance(n, bool) or not isinstance(n, Real) or float(n) < 0 or float(n) % 1 != 0:
        raise CfsqlError(f"n must be 0 or more, and a whole number, not {n!r}.")
    if reranking.diversity and float(n) > MAX_DIVERSITY_LIST_SIZE:
        diversity = format_option("diversity")
        raise CfsqlError(
            f"With {diversity}, a list can have at most {MAX_DIVERSITY_LIST_SIZE} items, not {n}.\n"
            f"Request fewer, or omit {diversity}."
        )
    return int(float(n))


def validate_cap_by(column: str, columns: list[str]) -> None:
    if column.lower() not in map(str.lower, columns):
        raise CfsqlError(
            f"{format_option('cap_by', column)} is not a column of the items view."
            f" {format_suggestion(column, columns)}\n"
            f"Its columns come from {format_option('items')}, in training."
        )


def build_where_error(condition: str, cause: Exception, columns: list[str]) -> CfsqlError:
    """Return the error for a `condition` that DuckDB rejected on items with these `columns`."""
    return CfsqlError(
        f"{format_option('where', condition)} is not a valid condition on items:"
        f" {str(cause).splitlines()[0]}\n"
        f"Available columns: {', '.join(columns)}."
    )


def _select_items_where(con: Connection, model_name: str, condition: str, among: Ids) -> Relation:
    items = con.sql(f"FROM {quote_identifier(model_name, 'items')}")
    try:
        matching = items.filter(condition)
    except duckdb.Error as error:
        raise build_where_error(condition, error, items.columns) from error
    if among is not None:
        layout = read_manifest(con, model_name, model_name).object_names
        ids = f"{layout.get_internal_name('item_list')}({format_id_list(among, 'item')})"
        binary_text = "encode(CAST({} AS VARCHAR))"  # ignores the caller's collation
        among_ids = binary_text.format(f"unnest({ids})")
        matching = matching.filter(f"{binary_text.format('item_id')} IN (SELECT {among_ids})")
    return matching


def parse_boosts(con: Connection, boosts: Any) -> Boosts:
    """Return the factors in a table of item_id, boost and optionally user_id, or in a dict."""
    if isinstance(boosts, str) or is_table(boosts):
        table = convert_to_relation(con, boosts)
        validate_boost_columns(table.columns, required={"item_id", "boost"})
        has_users = "user_id" in map(str.lower, table.columns)
        rows = table.select(f"{'user_id' if has_users else 'NULL'}, item_id, boost").fetchall()
        return merge_boosts(rows, has_users=has_users)
    if not hasattr(boosts, "items"):
        raise CfsqlError("boost takes a table of item_id and boost, or a dict of boosts by item.")
    rows = [
        (*key, value) if isinstance(key, tuple) else (None, key, value)
        for key, value in boosts.items()
    ]
    if any(len(row) != 3 for row in rows):
        raise CfsqlError("Each key of boost must be an item, or a pair of user and item.")
    return merge_boosts(rows, has_users=False)


def validate_boost_columns(columns: Sequence[str], required: set[str]) -> None:
    if not required <= set(map(str.lower, columns)):
        raise CfsqlError(
            f"boost needs the columns item_id and boost. Available columns: {', '.join(columns)}.\n"
            "Give each item one row, and rename the column of factors."
        )


def merge_boosts(rows: Iterable[tuple[Any, ...]], *, has_users: bool) -> Boosts:
    """Merge rows of user, item and factor. Repeats multiply if `has_users`, and else must agree."""
    factors: Boosts = {}
    for user, item, value in rows:
        if item is None or value is None:
            continue
        key = (format_ids([user], "user")[0], list_id_texts([item], "item")[0])
        factor = _parse_factor(key[1], value)
        if has_users:
            factors[key] = factors.get(key, 1) * factor
        elif factors.setdefault(key, factor) != factor:
            raise CfsqlError(f"boost has two values for the item {key[1]!r}. Give each item one.")
    return factors


def _parse_factor(item: str, value: Any) -> float:
    try:
        factor = float(value)
    except TypeError, ValueError:
        factor = math.nan
    if not 0 <= factor < math.inf:
        raise CfsqlError(
            f"The item {item!r} has the boost {value!r}.\n"
            "A boost is a number from 0 up, and 1 changes nothing."
        )
    return factor
