"""Recommends by TF-IDF profiles of attributes: as an algorithm, and as any one's cold start."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self, override

from cfsql.algorithms.base import Algorithm, TrainingContext
from cfsql.algorithms.content.profiles import build_profiles
from cfsql.algorithms.signals import Feature, ModelRenderer, Signal
from cfsql.algorithms.statistics import DatasetStatistics
from cfsql.db.progress import log
from cfsql.db.templates import ENTITY_TYPES, ObjectNames, Sql, add_column_aliases
from cfsql.db.workspace import Workspace
from cfsql.errors import CfsqlError, format_option


@dataclass(frozen=True)
class Content(Algorithm):
    """Scores an item by the cosine of its profile and the sum of those that the user has liked."""

    name: ClassVar[str] = "content"
    trains_in_sql: ClassVar[bool] = True

    @override
    def fit(self, context: TrainingContext) -> Self:
        if not context.statistics.has_item_attributes:
            raise CfsqlError(
                "The algorithm content needs item attributes.\n"
                f"Specify them with {format_option('items')}, such as a table of titles,"
                " categories and prices."
            )
        if not persist_item_profiles(context):
            log.warning(
                f"No column of {format_option('items')} has values that only some items share, so"
                " content adds nothing."
            )
        return self

    @override
    def update(self, context: TrainingContext, previous: ObjectNames) -> Self:
        fitted = self.fit(context)
        if _has_rows(context.workspace, previous.get_internal_name("profiles", self.name)):
            validate_content_profiles(context, self)
        return fitted

    @override
    def update_catalog(self, context: TrainingContext, previous: ObjectNames) -> Self:
        return self.update(context, previous)

    @override
    def scores_unrated_items(self) -> bool:
        return True

    @override
    def build_signals(self, renderer: ModelRenderer) -> list[Signal]:
        signal = Signal(
            features=[Feature("content")],
            users=renderer.render("algorithms/content/signal.sql#user_profiles"),
            items=add_column_aliases(renderer.get_algorithm_name("profiles"), key="term_idx"),
            prior=renderer.render("algorithms/content/signal.sql#prior"),
        )
        return [signal]

    @override
    def build_queries(self, renderer: ModelRenderer) -> dict[str, Sql]:
        return {
            "predictions": renderer.render("algorithms/content/predictions.sql"),
            "similar_items": renderer.render("algorithms/content/similar.sql#items"),
            "similar_users": renderer.render("algorithms/content/similar.sql#users"),
            "reasons": renderer.render("algorithms/content/reasons.sql"),
        }


@dataclass(frozen=True)
class ColdStart(Algorithm):
    """The fallback of another algorithm for users and items that have attributes and no ratings."""

    name: ClassVar[str] = "content"

    entity_types: tuple[str, ...] = ()

    @classmethod
    def create_for(cls, algorithm: Algorithm, statistics: DatasetStatistics) -> Self:
        """Select the entity types with attributes. `Content` scores unrated items by itself."""
        has_content = any(
            isinstance(member, Content) for member in [algorithm, *algorithm.get_members()]
        )
        entity_types = ("user",) if has_content else ENTITY_TYPES
        return cls(entity_types=tuple(filter(statistics.has_attributes, entity_types)))

    @override
    def fit(self, context: TrainingContext) -> Self:
        """Return a copy with only the `entity_types` for which tables were worth persisting."""
        fitters = {"user": _fit_unrated_users, "item": _fit_unrated_items}
        fitted_types = [
            entity_type
            for entity_type in self.entity_types
            if _has_rows(context.workspace, f"{entity_type}s WHERE ratings = 0")
            and fitters[entity_type](context)
        ]
        return replace(self, entity_types=tuple(fitted_types))

    @override
    def build_signals(self, renderer: ModelRenderer) -> list[Signal]:
        if "user" not in self.entity_types:
            return []
        groups = renderer.render("algorithms/content/cold_start_users.sql#request_groups")
        table = renderer.get_algorithm_name("group_likes")
        preferences = add_column_aliases(table, key="term_idx", weight="liking")
        return [Signal(features=[Feature("user_groups")], users=groups, items=preferences)]

    @override
    def build_queries(self, renderer: ModelRenderer) -> dict[str, Sql]:
        if "item" not in self.entity_types:
            return {}
        query = renderer.render("algorithms/content/cold_start_items.sql#similar_items")
        return {"similar_items": query}


def validate_content_profiles(context: TrainingContext, algorithm: Algorithm) -> None:
    """Raise if `algorithm` is only content, and no item has a profile.

    This is not part of `fit`, which must succeed within a blend, and when users are erased.
    """
    members = algorithm.get_members() or [algorithm]
    is_content_only = all(isinstance(member, Content) for member in members)
    profiles = context.object_names.get_internal_name("profiles", Content.name)
    if is_content_only and not _has_rows(context.workspace, profiles):
        raise CfsqlError(
            f"The algorithm content found no usable attribute in {format_option('items')}: each"
            " column is constant, unique to each item, or of an unsupported type.\n"
            "Add a column whose values some items share, such as a category, or choose another"
            f" {format_option('algorithm')}."
        )


def persist_item_profiles(context: TrainingContext) -> bool:
    """Persist the table `profiles`, and return True if it has rows."""
    tables = {"item_profiles": context.load_item_profiles().table}
    path = "algorithms/content/signal.sql#item_profiles"
    return _has_rows(context.workspace, context.persist_table("profiles", path, tables=tables))


def _fit_unrated_users(context: TrainingContext) -> bool:
    """Persist the groups of users without ratings. Return False if none of them is in a group."""
    workspace = context.workspace
    tables = {"user_profiles": build_profiles(context, "user").table}
    weights_path = "algorithms/content/cold_start_users.sql#group_weights"
    for name, path in (
        ("memberships", "algorithms/content/cold_start_users.sql#memberships"),
        ("group_sizes", "algorithms/content/cold_start_users.sql#group_sizes"),
        ("group_weights", weights_path),
    ):
        tables[name] = workspace.create_table(name, path, tables=tables)
    if not _has_rows(workspace, tables["group_weights"]):
        return False
    tables["newcomers"] = context.persist_table("newcomers", weights_path, tables=tables)
    path = "algorithms/content/cold_start_users.sql#group_preferences"
    context.persist_table("group_likes", path, tables=tables)
    return True


def _fit_unrated_items(context: TrainingContext) -> bool:
    """Persist the items' profiles. Return False if no item without ratings has one."""
    tables = {"item_profiles": context.load_item_profiles().table}
    path = "algorithms/content/cold_start_items.sql#item_terms"
    item_terms = context.workspace.create_view("item_terms", path, tables=tables)
    if not _has_rows(context.workspace, f"{item_terms} WHERE NOT is_rated"):
        return False
    context.persist_table("placed_items", path, tables=tables)
    return True


def _has_rows(workspace: Workspace, from_clause: str) -> bool:
    return bool(workspace.con.sql(f"FROM {from_clause} LIMIT 1").fetchall())
