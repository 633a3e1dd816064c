"""Validates a call's arguments against a model, and formats and runs the call in SQL."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import duckdb

from cfsql.client.connection import ModelConnection
from cfsql.client.ids import format_id_list, format_single_id
from cfsql.client.rules import Ids, Promotion, Rules
from cfsql.client.tables import convert_to_relation, is_table, require_columns
from cfsql.db.connection import Connection, Relation, query_relation
from cfsql.db.templates import quote_identifier
from cfsql.errors import CfsqlError, format_option, format_suggestion
from cfsql.serving.signatures import CALLS, SHORTLIST_CALL, VIEW_COMMENTS

_RELEASE_BY_FORMAT = {1: "0.2", 2: "0.3"}


@dataclass(frozen=True)
class ModelCalls:
    connection: ModelConnection

    @property
    def name(self) -> str:
        return self.connection.name

    @property
    def con(self) -> Connection:
        return self.connection.get_thread_connection()

    @property
    def label(self) -> str:
        return str(self.connection.path or self.name)

    def read_info(self) -> dict[str, str | None]:
        return dict(self.read_view("info").fetchall())

    def read_view(self, name: str) -> Relation:
        try:
            return self.run_query(f"FROM {quote_identifier(self.name, name)}")
        except duckdb.CatalogException as error:
            hint = (
                "Its algorithm has none, or the model is closed."
                if name in VIEW_COMMENTS
                else format_suggestion(name, VIEW_COMMENTS)
            )
            raise CfsqlError(f"{self.label} has no view {name!r}. {hint}") from error

    def is_shortlist_sufficient(self, rules: Rules, excluding: Ids) -> bool:
        """Return whether sql/serving/lists/shortlist.sql#is_sufficient is certain to hold."""
        if (
            rules.item_lists.keys() - {"excluding"}
            or rules.has_reranking
            or rules.seen != "exclude"
        ):
            return False
        if not isinstance(excluding, list | tuple | set | None):
            return False
        info = self.read_info()
        has_call = int(info["format_version"] or 0) >= CALLS[SHORTLIST_CALL].since_format
        return has_call and rules.n + len(excluding or ()) <= int(info["shortlist"] or 0)

    def run_query(self, query: str) -> Relation:
        self.con.complete()
        return self.con.sql(query)

    def format_call(self, macro: str, rules: Rules, *arguments: str, **named: str) -> str:
        recent_version = 2 if "recent" in named else 1
        self.require_format(
            max(CALLS[macro].since_format, rules.min_format_version, recent_version)
        )
        return rules.format_call(quote_identifier(self.name, macro), *arguments, **named)

    def require_format(self, version: int) -> None:
        if version > 1 and (actual := int(self.read_info()["format_version"] or 0)) < version:
            raise CfsqlError(
                f"{self.label} was written by cfsql {_RELEASE_BY_FORMAT[actual]}, whose models"
                " lack this call or rule.\nTrain or update it, or copy it into the current format"
                " with Model.save."
            )

    def run_call(self, macro: str, rules: Rules, *arguments: str, **named: str) -> Relation:
        return self.run_query(self.format_call(macro, rules, *arguments, **named))

    def run_user_call(
        self, macro: str, user: Any, items: str, recent: Iterable[Any] | None
    ) -> Relation:
        self.require_format(CALLS[macro].since_format)
        recent_list = "NULL" if recent is None else format_id_list(recent, "item")
        arguments = f"{format_single_id(user)}, {items}, recent := {recent_list}"
        return self.run_query(f"FROM {quote_identifier(self.name, macro)}({arguments})")

    def run_table_call(self, macro: str, rows: Relation, rules: Rules) -> Relation:
        return query_relation(rows, "cfsql_input", self.format_call(macro, rules, "'cfsql_input'"))

    def parse_rules(self, n: int, **rules: Any) -> Rules:
        self.con.complete()
        if isinstance(boost := rules.get("boost"), str):
            rules["boost"] = convert_to_relation(self.con, boost, self.connection.primary)
        parsed = Rules.parse(self.con, self.name, n, **rules)
        if parsed.min_format_version > 2:  # the batch path migrates a copy of format 1 only
            self.require_format(parsed.min_format_version)
        return parsed

    def parse_basket_rules(self, n: int, **rules: Any) -> Rules:
        if names := sorted(rules.keys() & {"pinned", "seen"}):
            raise CfsqlError(f"{names[0]} applies only to a user's list. Omit it.")
        return self.parse_rules(n, **rules)

    def parse_item_rules(self, n: int, **rules: Any) -> Rules:
        if names := sorted(rules.keys() & Promotion.get_fields()):
            raise CfsqlError(f"{names[0]} applies only to the list of a user or a basket. Omit it.")
        return self.parse_basket_rules(n, **rules)

    def read_id_table(self, macro: str, ids: Any, entity_type: str) -> Relation:
        """Return `ids`, which is a table or a list, as a relation with an ID column."""
        if not isinstance(ids, str) and not is_table(ids):
            id_list = format_id_list(ids, entity_type)
            ids = self.run_query(f"SELECT unnest({id_list}) AS {entity_type}_id")
        return self.read_table(macro, ids, f"{entity_type}_id")

    def read_table(self, macro: str, table: Any, *columns: str) -> Relation:
        rows = convert_to_relation(self.con, table, self.connection.primary)
        require_columns(macro, rows, columns)
        return rows

    def require_explicit_feedback(self) -> None:
        if (feedback := self.read_info()["feedback"]) != "explicit":
            raise CfsqlError(
                f"{self.name} learned from {feedback} feedback, so it predicts no ratings.\n"
                f"Use recommend, or train with {format_option('feedback', 'explicit')} if the"
                " values are ratings."
            )
