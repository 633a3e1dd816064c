"""A trained model, whose methods are its SQL calls."""

from collections.abc import Iterable
from numbers import Real
from pathlib import Path
from typing import Any, Self

from cfsql.client.calls import ModelCalls
from cfsql.client.connection import ModelConnection
from cfsql.client.ids import format_basket, format_id_list, format_single_id
from cfsql.client.rules import MAX_PAIRS_PER_QUERY, Ids
from cfsql.client.tables import (
    ITEM_RULE_COLUMNS,
    USER_RULE_COLUMNS,
    find_rule_columns,
    validate_user_ids,
)
from cfsql.db.connection import Connection, Relation, query_relation
from cfsql.db.templates import format_literal, quote_identifier, render_sql, select_entities
from cfsql.errors import CfsqlError, format_option
from cfsql.manifest import Manifest, read_manifest
from cfsql.models import find_location
from cfsql.models.location import Location
from cfsql.serving.macros import build_id_parameters
from cfsql.serving.signatures import SHORTLIST_CALL
lazy from cfsql.client.batch import query_item_batches, recommend_many

# SQL computes this many scores in the time that the batch scorer needs to start.
_MAX_SQL_SCORES = 2_000_000


class Model:
    """A trained model in a file or a schema. `train`, `open_model` and `attach` return one.

    Lists are DuckDB relations on `con`, to fetch, join or write. Threads may share a model.
    `recommend` documents the rules that the other methods take too.
    """

    def __init__(
        self, con: Connection, name: str, path: Path | None = None, owns_connection: bool = False
    ) -> None:
        self._connection = ModelConnection(con, name, path, owns_connection)
        self._calls = ModelCalls(self._connection)
        self.path = path  # None for a schema

    def __repr__(self) -> str:
        return f"Model(name={self.name!r}, path={self.path!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def name(self) -> str:
        """The catalog or schema that qualifies the model's calls in SQL."""
        return self._connection.name

    @property
    def con(self) -> Connection:
        """The calling thread's connection."""
        return self._connection.get_thread_connection()

    @property
    def caller_connection(self) -> Connection | None:
        """The connection if the caller supplied it, in which case it may have their tables."""
        return None if self._connection.is_owned else self._connection.primary

    @property
    def label(self) -> str:
        """The path or the name, for messages."""
        return self._calls.label

    @property
    def location(self) -> Location:
        return find_location(self.path or self.name, self._connection.primary, self.name)

    @property
    def manifest(self) -> Manifest:
        self.con.complete()
        return read_manifest(self.con, self.name, self.label)

    def recommend(
        self,
        user: Any,
        n: int = 10,
        *,
        among: Ids = None,
        excluding: Ids = None,
        pinned: Ids = None,
        seen: str = "exclude",
        where: str | None = None,
        recent: Iterable[Any] | None = None,
        **reranking: Any,
    ) -> Relation:
        """Return one user's top items: user_id, item_id, rank, score and method.

        Args:
            user: A user ID. An unknown ID, or None, gets the list of an anonymous user.
            n: The length of the list.
            among: The only items that may be listed.
            excluding: Items that must not be listed.
            pinned: Items that come first, in this order.
            seen: "exclude" or "include" the items in the user's history, or list "only" those.
            where: A SQL condition on the columns of the view `items`.
            recent: The user's items since training, oldest first.
            **reranking: `boost` (a table of item_id, boost and optionally user_id, or a dict),
                `cap_by` (a column of `items`), `cap` (the maximum for each of its values),
                `diversity` (0 to 1), `promote` (items) and `promote_fraction` (their quota).

        Raises:
            CfsqlError: An argument is invalid.
        """
        rules = self._calls.parse_rules(
            n, among=among, excluding=excluding, where=where, pinned=pinned, seen=seen, **reranking
        )
        if recent is None and self._calls.is_shortlist_sufficient(rules, excluding):
            macro = quote_identifier(self.name, SHORTLIST_CALL)
            return self._calls.run_query(rules.format_call(macro, format_single_id(user)))
        named = {} if recent is None else {"recent": format_id_list(recent, "item")}
        return self._calls.run_call("recommend", rules, format_single_id(user), **named)

    def recommend_for(self, users: Any, n: int = 10, **rules: Any) -> Relation:
        """Return the top `n` items of each distinct user, with the columns of `recommend`.

        Args:
            users: A list of IDs; or a table name, a relation or a frame with user_id and
                optionally the list columns among, excluding, pinned and recent.
            n: The length of each list.
            **rules: Those of `recommend`, except `recent`.

        Raises:
            CfsqlError: `users` has no column user_id, or an argument is invalid.
        """
        parsed, manifest = self._calls.parse_rules(n, **rules), self.manifest
        rows = self._calls.read_id_table("recommend_for", users, "user")
        rule_columns = set(find_rule_columns("recommend_for", rows, USER_RULE_COLUMNS))
        validate_user_ids(rows, manifest)
        reads_shortlists = (
            parsed.is_empty and not rule_columns and parsed.n <= manifest.shortlist_size
        )
        user_count = len(rows) if parsed.n else 0
        is_small = (
            user_count * manifest.statistics.item_count <= _MAX_SQL_SCORES
            and user_count * parsed.diversity_pair_count <= MAX_PAIRS_PER_QUERY
        )
        needs_migration = manifest.format_version == 1 and (
            parsed.has_reranking or rule_columns & {"pinned", "recent"}
        )
        if (reads_shortlists or is_small) and not needs_migration:
            return self._calls.run_table_call("recommend_for", rows, parsed)
        return recommend_many(self.con, manifest, rows, parsed)

    def recommend_all(self, n: int = 10, **rules: Any) -> Relation:
        """Return `recommend_for` of every user, with the same arguments and exceptions."""
        return self.recommend_for(self.view("users").select("user_id"), n, **rules)

    def recommend_given(
        self,
        items: Iterable[Any],
        ratings: Iterable[float | None] | None = None,
        n: int = 10,
        *,
        among: Ids = None,
        excluding: Ids = None,
        where: str | None = None,
        **reranking: Any,
    ) -> Relation:
        """Return the top items for a basket or an anonymous user: item_id, rank, score and method.

        Args:
            items: The IDs of the items in the basket or history.
            ratings: One rating for each of `items`. An item without one counts as liked.
            n, among, excluding, where, **reranking: As in `recommend`.

        Raises:
            CfsqlError: `ratings` and `items` differ in length, or an argument is invalid.
        """
        item_list, rating_list = format_basket(items, ratings)
        rules = self._calls.parse_basket_rules(
            n, among=among, excluding=excluding, where=where, **reranking
        )
        return self._calls.run_call("recommend_given", rules, item_list, ratings=rating_list)

    def rank_items(self, user: Any, items: Any, *, recent: Iterable[Any] | None = None) -> Relation:
        """Return each of `items` once, seen or not, best first: item_id, rank, score and method.

        Args:
            user, recent: As in `recommend`.
            items: The IDs to order. Unknown ones come last, in their order, as method "unknown".

        Raises:
            CfsqlError: An argument is invalid, or the model predates this call.
        """
        return self._calls.run_user_call("rank_items", user, format_id_list(items, "item"), recent)

    def explain_score(
        self, user: Any, item: Any, *, recent: Iterable[Any] | None = None
    ) -> Relation:
        """Return signal and contribution for the terms that add up to the score of `item`.

        `user` and `recent` are as in `recommend`. An unknown item has no rows. Raises CfsqlError
        if an argument is invalid, or the model predates this call.
        """
        return self._calls.run_user_call("explain_score", user, format_single_id(item), recent)

    def trending(
        self, n: int = 10, days: float | None = None, *, rising: bool = False, **rules: Any
    ) -> Relation:
        """Return the `n` items that are most popular now: item_id, rank and score.

        Args:
            n: The length of the list.
            days: Rank by the number of users in the last `days` days of the data.
            rising: Rank by growth over the previous periods instead.
            **rules: Those of `recommend_given`, except `promote`.

        Raises:
            CfsqlError: `days` or `rising` is set and the data had no timestamps, or an argument
                is invalid.
        """
        if rising not in (True, False):
            raise CfsqlError(f"rising must be True or False, not {rising!r}.")
        if (days is not None or rising) and not self.manifest.statistics.data_through:
            raise CfsqlError(
                f"days and rising need timestamps, and {self.name} was trained without times.\n"
                f"Specify their column with {format_option('time_col')}."
            )
        if days is not None and not (isinstance(days, Real) and float(days) > 0):
            raise CfsqlError(f"days must be above 0, not {days!r}.")
        named = {"days": format_literal(days), "rising": format_literal(bool(rising))}
        return self._calls.run_call("trending", self._calls.parse_item_rules(n, **rules), **named)

    def audience(self, item: Any, n: int = 100, *, seen: str = "exclude") -> Relation:
        """Return the `n` users most likely to interact with `item` next: user_id, rank and score.

        `seen` is as in `recommend`. Raises CfsqlError if an argument is invalid.
        """
        return self._calls.run_call(
            "audience", self._calls.parse_rules(n, seen=seen), format_single_id(item)
        )

    def predict(self, user: Any, item: Any) -> float:
        """Return the predicted rating of `item` by `user`, or the baseline for an unknown ID.

        Raises CfsqlError if the model was not trained on explicit ratings.
        """
        self._calls.require_explicit_feedback()
        arguments = f"{format_single_id(user)}, {format_single_id(item)}"
        query = f"SELECT {quote_identifier(self.name, 'predict')}({arguments})"
        return self._calls.run_query(query).fetchall()[0][0]

    def predict_for(self, pairs: Any) -> Relation:
        """Return the rows of `pairs`, with the added columns predicted and method.

        `pairs` is a table name, a relation or a frame with user_id and item_id. Raises CfsqlError
        if one is missing, or if the model was not trained on explicit ratings.
        """
        self._calls.require_explicit_feedback()
        rows = self._calls.read_table("predict_for", pairs, "user_id", "item_id")
        call = f"FROM {quote_identifier(self.name, 'predict_for')}('cfsql_input')"
        return query_relation(rows, "cfsql_input", call)

    def similar_items(self, item: Any, n: int = 10, **rules: Any) -> Relation:
        """Return the `n` items most similar to `item`: item_id, rank and similarity.

        `rules` are those of `trending`. Raises CfsqlError if an argument is invalid.
        """
        parsed = self._calls.parse_item_rules(n, **rules)
        return self._calls.run_call("similar_items", parsed, format_single_id(item))

    def similar_items_for(self, items: Any, n: int = 10, **rules: Any) -> Relation:
        """Return each item's similar items: item_id, similar_item_id, rank and similarity.

        Args:
            items: A list of IDs; or a table name, a relation or a frame with item_id and
                optionally the list columns among and excluding.
            n, **rules: As in `similar_items`.

        Raises:
            CfsqlError: `items` has no column item_id, or an argument is invalid.
        """
        rows = self._calls.read_id_table("similar_items_for", items, "item")
        if rule_columns := find_rule_columns("similar_items_for", rows, ITEM_RULE_COLUMNS):
            self._calls.require_format(3)
        parsed = self._calls.parse_item_rules(n, **rules)
        query = self._calls.format_call("similar_items_for", parsed, "'cfsql_input'")
        pair_count = parsed.diversity_pair_count
        if pair_count and len(rows) * pair_count > MAX_PAIRS_PER_QUERY:
            batch_size = MAX_PAIRS_PER_QUERY // pair_count
            return query_item_batches(
                self.con, self.manifest, rows, rule_columns, query, batch_size
            )
        return query_relation(rows, "cfsql_input", query)

    def similar_users(self, user: Any, n: int = 10) -> Relation:
        """Return the `n` users most similar to `user`: user_id, rank and similarity.

        Raises CfsqlError if an argument is invalid.
        """
        return self._calls.run_call(
            "similar_users", self._calls.parse_rules(n), format_single_id(user)
        )

    def reasons(
        self, user: Any, item: Any, n: int = 5, *, recent: Iterable[Any] | None = None
    ) -> Relation:
        """Return the `n` past ratings that contribute most to the score of `item` for `user`.

        The columns are user_id, item_id, rating and weight. `recent` is as in `recommend`; its
        items can be reasons too, with no rating. Raises CfsqlError if an argument is invalid.
        """
        rules, named = self._calls.parse_rules(n), {}
        if recent is not None:
            self._calls.require_format(3)
            named["recent"] = format_id_list(recent, "item")
        return self._calls.run_call(
            "reasons", rules, format_single_id(user), format_single_id(item), **named
        )

    def reasons_for(self, pairs: Any, n: int = 5) -> Relation:
        """Return user_id, item_id, reason_user_id, reason_item_id, rating and weight for `pairs`.

        `pairs` is as in `predict_for`, and `n` as in `reasons`. Raises CfsqlError if an argument
        is invalid.
        """
        rows = self._calls.read_table("reasons_for", pairs, "user_id", "item_id")
        return self._calls.run_table_call("reasons_for", rows, self._calls.parse_rules(n))

    def view(self, name: str) -> Relation:
        """Return the view `name`, such as "items". Raises CfsqlError if the model has none."""
        return self._calls.read_view(name)

    def info(self) -> dict[str, str | None]:
        """Return the view `info` as a dict: the algorithm, its options and the statistics."""
        return self._calls.read_info()

    def find_unknown_ids(self, entity_type: str, ids: Iterable[Any]) -> list[str]:
        """Return those of `ids` that the model does not know. `entity_type` is "user" or "item"."""
        names = self.manifest.object_names
        entities = select_entities(entity_type, names.get_internal_name(f"{entity_type}s"))
        query = render_sql(
            "client/ids.sql#unknown",
            names,
            tables={"entities": entities},
            ids=format_id_list(ids, entity_type),
            **build_id_parameters(names, entity_type),
        )
        return [id_ for (id_,) in self._calls.run_query(query).fetchall()]

    def require_known(self, *, user: Any = None, item: Any = None) -> None:
        """Raise CfsqlError if `user` or `item` is an ID that the model does not know."""
        for entity_type, id_ in (("user", user), ("item", item)):
            if id_ is not None and self.find_unknown_ids(entity_type, [id_]):
                raise CfsqlError(
                    f"{self.name} knows no {entity_type} {id_!r}."
                    f" The view {self.name}.{entity_type}s lists them."
                )

    def save(self, path: str | Path, name: str | None = None) -> None:
        """Copy the model to the file `path`, under `name` or else the one that `train` would use.

        Raises CfsqlError if `path` cannot be written, or is a file that is not a model.
        """
        from cfsql.training.publish import save_model  # which imports this module

        save_model(self.con, self.manifest, Path(path), name)

    def reload(self) -> None:
        """Switch to the model that is now in the file or schema. `name` changes if its name did.

        Raises CfsqlError if the file is no longer a model.
        """
        self._connection.reload()

    def close(self) -> None:
        """Release the model's file, unless another open Model of the database still reads it."""
        self._connection.close()
