"""Renders the calls and views of sql/serving for one model."""

from dataclasses import dataclass
from functools import cached_property

from cfsql.algorithms.base import Algorithm
from cfsql.algorithms.content import ColdStart
from cfsql.algorithms.signals import (
    ModelRenderer,
    Score,
    build_tiered_union,
    render_history,
    render_recent_list,
)
from cfsql.db.connection import Connection
from cfsql.db.templates import ObjectNames, Sql, quote_identifier, render_sql, select_entities
from cfsql.manifest import Manifest
from cfsql.serving.macros import build_id_parameters
from cfsql.serving.scores import ScoreQueries
from cfsql.serving.signatures import (
    CALLS,
    DEFAULT_PROMOTE_FRACTION,
    MAX_DIVERSITY_LIST_SIZE,
    RERANKING,
    RULES,
    SHORTLIST_CALL,
)

_RERANK_PARAMETERS = (
    f"candidates_table, n, {RERANKING}, has_all_candidates := true,"
    " user_requests_table := NULL, promoted_table := NULL"
)
_RECOMMEND_FROM_PARAMETERS = f"users_table, shortlists_table, {RULES}"
_USER_REQUEST_PARAMETERS = f"users_table, n, pinned, seen, {RERANKING}, has_promotion := false"
_VIEW_LIST_SIZE = 100
_MAX_DEFAULT_TRENDING_DAYS = 7  # a week evens out the weekdays
_TRENDING_PERIOD_COUNT = 5  # see sql/serving/trending/counts.sql


def get_recommend_from_name(names: ObjectNames) -> Sql:
    """Return the batch scorer's macro. It calls internal macros, so it must sort after them."""
    return quote_identifier(names.model_name, f"recommend_from_{names.build_tag}")


@dataclass(frozen=True)
class ServingQueries:
    con: Connection  # on which the model's tables exist
    manifest: Manifest

    @cached_property
    def algorithm(self) -> Algorithm:
        return self.manifest.restore_algorithm()

    @cached_property
    def sql(self) -> ModelRenderer:
        """The renderer, with the algorithm's parameters and those that all algorithms share."""
        statistics = self.manifest.statistics
        methods = [algorithm.name for algorithm, _ in self._tiers] + ["popular"]
        return self._tiers[0][1].with_parameters(
            algorithm=self.algorithm.name,
            methods=methods,
            has_all_candidates=True,
            user_requests_table=None,
            promoted_table=None,
            default_promote_fraction=DEFAULT_PROMOTE_FRACTION,
            heaps=render_sql("serving/lists/heaps.sql#top"),
            is_eligible=True,
            popular_tier=len(methods),
            shortlist=self.manifest.shortlist_size,
            max_list_size=max(statistics.item_count, statistics.user_count),
            default_rating=statistics.highest_rating
            if statistics.is_explicit
            else statistics.weight_unit,
        )

    @cached_property
    def scores(self) -> ScoreQueries:
        scores: list[Score | None] = [algorithm.build_score(sql) for algorithm, sql in self._tiers]
        score, cold_start, *_ = *scores, None
        return ScoreQueries(self.con, self.sql, score, cold_start)

    def render_internal_macros(self) -> dict[str, Sql]:
        """Return the body of each internal table macro by its signature, callees first."""
        sql, get_name = self.sql, self.sql.get_model_name
        item_columns = self.con.sql(sql.render("serving/views/tables.sql#items")).columns
        rerank = sql.render(
            "serving/reranking/rerank.sql#macro",
            item_columns=", ".join(item_columns),
            lowercase_item_columns=[column.lower() for column in item_columns],
            max_diversity_list_size=MAX_DIVERSITY_LIST_SIZE,
            pair_similarities=self._render_tiered_union("similar_pairs", "similar_items"),
        )
        signals = self.scores.score.signals if self.scores.score else []
        reasons = sql.render(
            "serving/predictions/best_reasons.sql",
            stored_history=render_history(sql, signals),
            history=render_history(sql, signals, Sql("FROM cfsql_recent_items")),
            reasons=self._render_tiered_union("reasons"),
        )
        recommend_from = sql.render(
            "serving/calls/recommend_from.sql",
            **self._build_shortlist_parameters(Sql("query_table(shortlists_table)"), "request"),
        )
        recommend_from_name = get_recommend_from_name(sql.object_names)
        scoring = "(requests_table, recent_table, filter_table)"
        macros = {
            f"{get_name('eligible_items')}(filter_table)": sql.render(
                "serving/requests/item_filter.sql#eligible_items"
            ),
            f"{get_name('listable_items')}({RULES})": sql.render(
                "serving/requests/item_filter.sql#listable_items"
            ),
            f"{get_name('read_shortlist')}({CALLS['recommend'].parameters})": sql.render(
                "serving/lists/shortlist.sql#one_user"
            ),
            f"{get_name('rerank')}({_RERANK_PARAMETERS})": rerank,
            f"{get_name('user_requests')}({_USER_REQUEST_PARAMETERS})": sql.render(
                "serving/requests/many_users.sql"
            ),
            f"{get_name('weigh_reasons')}(pairs_table, recent_table)": reasons,
            f"{recommend_from_name}({_RECOMMEND_FROM_PARAMETERS})": recommend_from,
            f"{get_name('score_items')}{scoring}": self._render_score_items(many_requests=False),
        }
        if self.scores.is_sparse:
            signature = f"{get_name('score_linked_items')}{scoring}"
            macros[signature] = self._render_score_items(many_requests=True)
        return macros

    def render_calls(self, events: Sql) -> dict[str, Sql]:
        """Return the body of each public macro. `events` is a query for the model's events."""
        sql, event_weights = self.sql, self.manifest.event_weights
        period_days = self.manifest.statistics.period_days / _TRENDING_PERIOD_COUNT
        predict_sql = sql.with_parameters(predictions=self._render_tiered_union("predictions"))
        recent = render_recent_list(sql, "cfsql_request")
        specified_sql = sql.with_parameters(recent=recent, n=0, seen="include", pinned=None)
        item_sql, user_sql = map(self._build_similarity_renderer, ("item", "user"))
        return {
            "recommend": sql.render(
                "serving/calls/recommend.sql",
                recent=recent,
                **{name: Sql(name) for name in ("n", "seen", "pinned")},
                **self._build_list_parameters("cfsql_request"),
            ),
            SHORTLIST_CALL: sql.render("serving/lists/shortlist.sql#python_call"),
            "recommend_for": sql.render(
                "serving/calls/recommend_for.sql",
                recent=render_recent_list(sql, "cfsql_remaining_requests"),
                score_many=sql.get_model_name(
                    "score_linked_items" if self.scores.is_sparse else "score_items"
                ),
                **self._build_shortlist_parameters(sql.get_model_name("shortlists"), "user_idx"),
                **self._build_list_parameters("cfsql_all_requests"),
            ),
            "recommend_given": sql.render(
                "serving/calls/recommend_given.sql", **self._build_list_parameters(None)
            ),
            "rank_items": specified_sql.render(
                "serving/calls/rank_items.sql", item_ids=Sql("items")
            ),
            "explain_score": specified_sql.render(
                "serving/calls/explain_score.sql",
                item_ids=Sql("[item]"),
                is_blend=self.scores.is_blend,
                signals=self.scores.list_term_signals(),
            ),
            "trending": sql.render(
                "serving/calls/trending.sql",
                events=events,
                default_days=min(_MAX_DEFAULT_TRENDING_DAYS, period_days)
                or _MAX_DEFAULT_TRENDING_DAYS,
                negative_event_types=[
                    name for name, weight in event_weights.items() if weight <= 0
                ],
            ),
            "predict": predict_sql.render("serving/calls/predict.sql#predict"),
            "predict_for": predict_sql.render("serving/calls/predict.sql#predict_for"),
            "reasons": sql.render("serving/calls/reasons.sql#reasons", recent=recent),
            "reasons_for": sql.render("serving/calls/reasons.sql#reasons_for"),
            "similar_items": item_sql.render(
                "serving/calls/similar.sql#similar_items",
                has_row_rules=sql.render("serving/similar/requests.sql#no_rules"),
                filtered_candidates=Sql("FROM cfsql_unfiltered"),
            ),
            "similar_items_for": item_sql.render(
                "serving/calls/similar.sql#similar_items_for",
                has_row_rules=sql.render("serving/similar/requests.sql#has_row_rules"),
                filtered_candidates=sql.render("serving/candidates/user_rules.sql"),
            ),
            "similar_users": user_sql.render("serving/calls/similar.sql#similar_users"),
            "audience": item_sql.render("serving/calls/audience.sql"),
        }

    def render_views(self) -> dict[str, Sql]:
        sql, item_sql = self.sql, self._build_similarity_renderer("item")
        lists = self.render_lists(
            sql.render("serving/lists/without_rules.sql#all_users"), _VIEW_LIST_SIZE
        )
        table_views = ("info", "users", "items", "ratings")
        return {
            **{name: sql.render(f"serving/views/tables.sql#{name}") for name in table_views},
            "recommendations": sql.render("serving/views/recommendations.sql", lists=lists),
            "similarities": item_sql.render("serving/views/similarities.sql"),
            **self.algorithm.build_views(sql),
        }

    def render_lists(self, users: Sql, size: int) -> Sql:
        """Return lists without rules, for the rows of request, user_idx and ratings in `users`."""
        sql = self.sql.with_parameters(users=users, size=size)
        if size <= self.manifest.shortlist_size:
            tables = {"cfsql_requests": sql.render("serving/lists/without_rules.sql#requests")}
            return sql.render("serving/lists/shortlist.sql#many_users", tables=tables)
        parameters = self.scores.render_parameters(None, many_requests=True)
        return sql.render("serving/lists/without_rules.sql#lists", **parameters)

    @cached_property
    def _tiers(self) -> list[tuple[Algorithm, ModelRenderer]]:
        """The model's algorithms, in order of precedence. Popularity ranks the remaining items."""
        manifest = self.manifest
        cold_start = (
            [ColdStart(entity_types=tuple(manifest.cold_start))] if manifest.cold_start else []
        )
        return [
            (algorithm, algorithm.create_renderer(manifest.object_names, manifest.statistics))
            for algorithm in (self.algorithm, *cold_start)
        ]

    @cached_property
    def _queries_by_tier(self) -> list[dict[str, Sql]]:
        return [algorithm.build_queries(sql) for algorithm, sql in self._tiers]

    def _render_tiered_union(self, *query_keys: str) -> Sql:
        """Return the union of each tier's query for the first of `query_keys` that it has."""
        queries = (
            next(filter(None, map(tier.get, query_keys)), None) for tier in self._queries_by_tier
        )
        return build_tiered_union(queries) or self.sql.render("serving/no_results.sql")

    def _render_score_items(self, *, many_requests: bool) -> Sql:
        """Apply `among` and `excluding` before scoring, unless a score depends on other items."""
        recent, sql = Sql("FROM query_table(recent_table)"), self.sql
        parameters = self.scores.render_parameters(recent, many_requests=many_requests)
        items = f"{sql.get_model_name('eligible_items')}(filter_table)"
        if self.scores.score and self.scores.score.is_normalized_per_request:
            parameters["is_eligible"] = sql.render("serving/format_1/hybrid.sql#is_eligible")
            items = sql.get_model_name("item_rows")
        return sql.render(
            "serving/candidates/score_items.sql", scored_items=Sql(f"FROM {items}"), **parameters
        )

    def _build_list_parameters(self, user_requests_table: str | None) -> dict[str, Sql]:
        """Return the steps of a call that takes `promote`. The table names each request's user."""
        heaps = self.sql.render(
            "serving/lists/heaps.sql#with_promotion",
            promote=Sql("promote"),
            promote_fraction=Sql("promote_fraction"),
        )
        ranked = self.sql.render(
            "serving/reranking/rerank.sql#if_requested",
            user_requests_table=user_requests_table,
            promoted_table="cfsql_promoted",
        )
        return {
            "ranked": ranked,
            "promoted_lists": self.sql.render("serving/lists/top_n.sql", heaps=heaps),
        }

    def _build_shortlist_parameters(self, table: Sql, key_column: str) -> dict[str, Sql]:
        ranked = self.sql.render(
            "serving/reranking/rerank.sql#if_requested",
            has_all_candidates=False,
            user_requests_table="cfsql_all_requests",
        )
        return {"shortlists": table, "shortlist_key": Sql(key_column), "ranked_shortlists": ranked}

    def _build_similarity_renderer(self, entity_type: str) -> ModelRenderer:
        return self.sql.with_parameters(
            entities=select_entities(entity_type, self.sql.get_model_name(f"{entity_type}s")),
            similar=self._render_tiered_union(f"similar_{entity_type}s"),
            activity_half_life=self.manifest.statistics.period_days / 4 or None,
            **build_id_parameters(self.manifest.object_names, entity_type),
        )
