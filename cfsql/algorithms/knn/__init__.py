"""user-knn and item-knn: their options and serving queries. sql/algorithms/knn has the formulas."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, Self, override

from cfsql.algorithms.base import Algorithm, TrainingContext
from cfsql.algorithms.knn.options import DEFAULT_NEIGHBOR_COUNT, UNLIMITED, resolve_options
from cfsql.algorithms.knn.training import create_profiles, persist_neighbors
from cfsql.algorithms.popular import render_shared_like_similarity
from cfsql.algorithms.signals import Feature, ModelRenderer, Signal, render_reasons, select_cells
from cfsql.algorithms.statistics import DatasetStatistics
from cfsql.db.templates import Sql, add_column_aliases, build_union, select_entities
from cfsql.holdout.search import Range, SearchSpace, build_relative_space
from cfsql.options import Option

MIN_BATCH_SIZE = 20_000  # predictions
_TEXTBOOK_PARAMETERS = {
    "fallback_prediction": 2.5,
    "lowest_prediction": -math.inf,
    "highest_prediction": math.inf,
}


@dataclass(frozen=True)
class Knn(Algorithm):
    title: ClassVar[str] = "For user-knn and item-knn"
    trains_in_sql: ClassVar[bool] = True
    runs_on_spark: ClassVar[bool] = True
    subject: ClassVar[str]  # the entity type that is compared
    feature: ClassVar[str]  # the other entity type, by which subjects are compared

    similarity: Annotated[
        Literal["pearson", "cosine", "jaccard"] | None,
        Option("How alike two users or items are. Default: cosine."),
    ] = None
    center: Annotated[
        Literal["mean", "baseline", "none"] | None,
        Option("What is taken off each rating. Default: baseline; none for implicit feedback."),
    ] = None
    impute: Annotated[
        Literal["zero", "user-mean", "item-mean"] | None,
        Option("What cosine takes a missing rating to be. Default: zero, after centering."),
    ] = None
    neighborhood: Annotated[
        Literal["top", "threshold", "random", "cluster", "all"] | None,
        Option("Who counts as a neighbor. Default: top."),
    ] = None
    neighbors: Annotated[
        int | None, Option("Neighbors in a top or random neighborhood. Default: 60.", 1, 100_000)
    ] = None
    threshold: Annotated[
        float | None,
        Option("Similarity that a neighbor must exceed. Default: 0; 0.1 for threshold.", -1, 1),
    ] = None
    clusters: Annotated[
        int | None, Option("Clusters of the cluster neighborhood. Default: 8.", 1, 10_000)
    ] = None
    shrinkage: Annotated[
        float | None, Option("Overlap at which a similarity counts half. Default: 10.", 0)
    ] = None
    min_overlap: Annotated[
        int | None, Option("Ratings that neighbors must share. Default: 2.", 1, UNLIMITED)
    ] = None
    pull: Annotated[
        float | None,
        Option(
            "Pulls weakly backed predictions to the center. Default: 0.15; 0 with --similarity.", 0
        ),
    ] = None
    lists_from: Annotated[
        Literal["likes", "similarity"] | None,
        Option("What finds the neighbors for lists. Default: likes, unless --similarity is given."),
    ] = None
    candidates: Annotated[
        int | None,
        Option(
            "Neighbors stored for each user or item. Default: by the data's size.", 1, UNLIMITED
        ),
    ] = None
    hub_size: Annotated[
        int | None,
        Option(
            "Larger hubs are split, to bound the work. Default: by the data's size.", 2, UNLIMITED
        ),
    ] = None
    preset: Annotated[
        Literal["textbook"] | None, Option("Classic Pearson filtering with every neighbor.")
    ] = None

    @override
    def fit(self, context: TrainingContext) -> Self:
        resolved = resolve_options(self, context.statistics)
        persist_neighbors(context, resolved, create_profiles(context, resolved))
        return resolved

    @override
    def get_sql_parameters(self, statistics: DatasetStatistics) -> dict[str, Any]:
        return {
            **super().get_sql_parameters(statistics),
            **(_TEXTBOOK_PARAMETERS if self.preset else {}),
            "is_explicit": statistics.is_explicit,
            "by_user": self.subject == "user",
            "subject_count": getattr(statistics, f"{self.subject}_count"),
            "feature_count": getattr(statistics, f"{self.feature}_count"),
            "neighbors": self.neighbors or DEFAULT_NEIGHBOR_COUNT,  # visitors always have a limit
            "has_neighbor_limit": self.neighbors is not None,
            "stored_neighbor_count": self.neighbors or self.candidates or UNLIMITED,
            "falls_back_to_center": self.center == "mean" and not self.preset,
            # Each batch reads every rating once, so its size grows with the rating count.
            "batch_size": max(MIN_BATCH_SIZE, statistics.rating_count // 500),
        }

    @override
    def build_queries(self, renderer: ModelRenderer) -> dict[str, Sql]:
        pairs = {"cfsql_requested_pairs": select_cells("cfsql_requests", self.subject)}
        similar = renderer.render("algorithms/knn/4_serving/similar.sql#stored")
        if self.subject == "item":  # only items have rules
            unstored = renderer.render("algorithms/knn/4_serving/similar.sql#unstored_items")
            similar = build_union(similar, f"({unstored})")
        queries = {
            "reasons": render_reasons(
                renderer, self.build_signals(renderer)[0], key_type=self.subject
            ),
            f"similar_{self.subject}s": similar,
            f"similar_{self.feature}s": render_shared_like_similarity(renderer, self.feature),
        }
        if renderer.statistics.is_explicit:
            path = "algorithms/knn/4_serving/predictions.sql"
            queries["predictions"] = renderer.render(path, tables=pairs)
        return queries

    @override
    def build_macros(self, renderer: ModelRenderer) -> list[Sql]:
        if not renderer.statistics.is_explicit:
            return []
        return [renderer.render("algorithms/knn/4_serving/aggregation.sql")]

    @override
    def build_views(self, renderer: ModelRenderer) -> dict[str, Sql]:
        key_macro = renderer.get_model_name(f"{self.subject}_key")
        return {"neighbors": self._render_neighbors(renderer, sort_key=f"{key_macro}(id)")}

    @override
    def build_exports(self, renderer: ModelRenderer) -> dict[str, Sql]:
        # A cluster has no key macros, and no caller's collation for them to undo.
        return {"neighbors": self._render_neighbors(renderer, sort_key="id")}

    def _render_neighbors(self, renderer: ModelRenderer, sort_key: str) -> Sql:
        entities = select_entities(self.subject, renderer.get_model_name(f"{self.subject}s"))
        subjects = f"SELECT *, {sort_key} AS sort_key FROM ({entities}) AS entities"
        neighbors = renderer.render(
            "algorithms/knn/4_serving/neighbors.sql", tables={"cfsql_subjects": subjects}
        )
        columns = f"id AS {self.subject}_id, neighbor_id, rank, similarity"
        return Sql(f"SELECT {columns} FROM (\n{neighbors}\n)")

    @override
    def get_search_space(self, statistics: DatasetStatistics, *, for_ratings: bool) -> SearchSpace:
        space = build_relative_space(self, neighbors=(0.25, 3)) | {"shrinkage": Range(1, 300)}
        if for_ratings:
            space |= {"similarity": ("cosine", "pearson"), "pull": Range(0, 0.5)}
        return space

    @override
    def get_searched_settings(self) -> dict[str, Any]:
        return {"lists_from": self.lists_from}  # the other defaults depend on each trial's options

    @override
    def restrict_to_ratings(self) -> Self:
        return replace(self, lists_from=self.lists_from or "similarity")


@dataclass(frozen=True)
class UserKnn(Knn):
    """Recommends the items that similar users like."""

    name: ClassVar[str] = "user-knn"
    subject, feature = "user", "item"

    @override
    def build_signals(self, renderer: ModelRenderer) -> list[Signal]:
        users = renderer.render("algorithms/knn/4_serving/lists.sql#user_neighbors")
        visitors = renderer.render("algorithms/knn/4_serving/visitor_neighbors.sql")
        signal = Signal(
            features=[Feature("user_knn")],
            users=build_union(users, f"({visitors})"),
            items=add_column_aliases(renderer.get_model_name("ratings"), key="user_idx"),
            users_without_recent=users,
        )
        return [signal]


@dataclass(frozen=True)
class ItemKnn(Knn):
    """Recommends the items that are similar to those that the user likes."""

    name: ClassVar[str] = "item-knn"
    subject, feature = "item", "user"

    @override
    def build_signals(self, renderer: ModelRenderer) -> list[Signal]:
        history = add_column_aliases("cfsql_history", key="item_idx")
        links = renderer.render("algorithms/knn/4_serving/lists.sql#item_neighbors")
        return [Signal(features=[Feature("item_knn")], users=history, items=links)]
