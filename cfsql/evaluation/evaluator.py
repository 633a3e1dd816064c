"""Scores the lists and predicted ratings of models and baselines against a test part."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from cfsql.client.ids import list_id_texts
from cfsql.client.model import Model
from cfsql.db.connection import Relation
from cfsql.db.progress import log, track_progress
from cfsql.db.templates import TableName, add_column_aliases, format_literal
from cfsql.db.workspace import Workspace
from cfsql.errors import CfsqlError, format_option
from cfsql.evaluation.ground_truth import HoldoutFormat, ScoringOptions, Tables, create_ground_truth
from cfsql.holdout.metrics import render_baseline_lists
from cfsql.manifest import Manifest

# A label names one row of the summary. A model's label is its algorithm.
GLOBAL_MEAN = "global-mean"
BASELINES = {  # descriptions by label
    "popular": "the all-time best-sellers",
    "recent-popular": "the recent best-sellers",
    "most-bought": "each user's most bought items",
    GLOBAL_MEAN: "the mean rating",
}
OLD_MODEL_LABEL = "old"
NO_RULES_SUFFIX = " without rules"
LISTS_LABEL = "lists"  # with several sources of lists, lists:NAME


@dataclass
class Evaluator:
    """Accumulates scores in `results`. For each fold, call `start_fold` and then `score_*`."""

    workspace: Workspace
    scoring: ScoringOptions
    holdout_format: HoldoutFormat
    needs_ratings: bool = True
    promotion_check_fold: int = 1  # warns of the promoted items that its model lacks
    fold: int = 0
    manifest: Manifest | None = None  # of the model whose ratings are the fold's training part
    ground_truth: Tables = field(default_factory=dict)  # of the current fold
    labels: list[str] = field(default_factory=list)
    results: Tables = field(default_factory=dict)  # list_items, user_scores and list_statistics

    def __post_init__(self) -> None:
        k, seen = self.scoring.k, self.scoring.seen
        if self.holdout_format.visitor_rows and (seen != "exclude" or not k):
            setting = format_option("seen", seen) if k else "Scoring only ratings"
            raise CfsqlError(
                f"{setting} is incompatible with this {format_option('split')}, which scores lists"
                " of unseen items.\nOmit one of the two."
            )
        if self.scoring.where is not None and not k:
            raise CfsqlError(
                f"{format_option('where', self.scoring.where)} filters lists, but only ratings are"
                f" scored.\nOmit {format_option('where')}, or score lists."
            )

    def start_fold(
        self, fold: int, held_out: TableName, model: Model | None, *, may_overlap: bool = False
    ) -> None:
        """Use `held_out` as the test part, and the ratings of `model` as the training part."""
        manifest = model.manifest if model else None
        self.fold, self.manifest = fold, manifest
        self.ground_truth, self.scoring = create_ground_truth(
            self.workspace, held_out, self.holdout_format, manifest, self.scoring, may_overlap
        )
        promoted = self.scoring.reranking.get("promote")
        if (
            model
            and promoted
            and fold == self.promotion_check_fold
            and (unknown := model.find_unknown_ids("item", promoted))
        ):
            log.warning(
                f"The model lacks {len(unknown):,} of the items of {format_option('promote')}, such"
                f" as {unknown[0]!r}, so no list has them. Add them to {format_option('items')}."
            )

    def score_model(self, model: Model) -> None:
        """Score `model` and, if there are re-ranking rules, its lists without them."""
        manifest, rules = model.manifest, self.scoring.reranking
        label = method = manifest.algorithm
        if label in BASELINES:  # a `popular` model follows the trend, unlike that baseline
            label = manifest.format_algorithm() if manifest.options else f"{label}-model"
        test_pairs, users = self.ground_truth["test_pairs"], self.ground_truth["scored_users"]
        predictions = model.predict_for(test_pairs) if self._can_score_ratings() else None
        self.score_output(label, self._recommend(model, users, rules), predictions, method)
        if rules and self.scoring.k:
            lists = self._recommend(model, users, {})
            self.score_output(label + NO_RULES_SUFFIX, lists, None, method)

    def score_old_model(self, model: Model) -> None:
        """Score a model other than that of `start_fold`, with the same re-ranking rules."""
        assert self.manifest is not None
        manifest, rules = model.manifest, self.scoring.reranking
        for entity_type, id_type in manifest.id_types.items():
            if id_type != self.manifest.id_types[entity_type]:
                raise CfsqlError(
                    f"The old model's {entity_type} IDs are {id_type}, and the new one's are"
                    f" {self.manifest.id_types[entity_type]}.\n"
                    f"Save its lists, and pass them as {format_option('lists')}."
                )
        predictions = None
        if self._can_score_ratings() and manifest.statistics.is_explicit:
            predictions = model.predict_for(self.ground_truth["test_pairs"])
        cap_by = rules.get("cap_by")
        if cap_by and cap_by.lower() not in map(str.lower, model.view("items").columns):
            raise CfsqlError(
                f"The old model's items have no column {cap_by}. Omit {format_option('cap_by')}."
            )
        path = "evaluation/ground_truth/scored_users.sql#with_exclusions"
        users = self.workspace.build_relation(
            path, tables=self.ground_truth, seen=self.scoring.seen
        )
        lists = self._recommend(model, users, rules)
        self.score_output(OLD_MODEL_LABEL, lists, predictions, manifest.algorithm)

    def score_external_lists(self, label: str, lists: Relation) -> None:
        """Score another recommender's `lists`, without the items that `where` excludes."""
        workspace, k = self.workspace, self.scoring.k
        if self.scoring.where is not None:
            lists.create_view("cfsql_unfiltered")
            tables = {**self.ground_truth, "lists": "cfsql_unfiltered"}
            path = "evaluation/baselines/external_lists.sql#shortened"
            if list_count := workspace.fetch_row(path, tables=tables, k=k)["list_count"]:
                log.warning(
                    f"{label}: {format_option('where')} leaves {list_count:,} lists with fewer than"
                    f" {k} items, which lowers their scores. Supply longer or filtered lists."
                )
            path = "evaluation/baselines/external_lists.sql#filtered"
            lists = workspace.build_relation(path, tables=tables)
        self.score_output(label, lists, predictions=None, method="")

    def score_baselines(self) -> None:
        """Score each baseline that applies to the training part and the options."""
        assert self.manifest is not None
        k, seen, statistics = self.scoring.k, self.scoring.seen, self.manifest.statistics
        tables = self.ground_truth
        inputs = tables["eligible_items"], tables["scored_users"], tables["histories"]
        has_lists = {
            "popular": True,
            "recent-popular": statistics.period_days > 0,
            "most-bought": seen != "exclude",
        }
        for name in BASELINES:
            lists = predictions = None
            if k and has_lists.get(name):
                lists = self.workspace.con.sql(render_baseline_lists(name, *inputs, k, seen))
            if name in ("popular", GLOBAL_MEAN) and self._can_score_ratings():
                predictions = self.workspace.build_relation(
                    "evaluation/baselines/mean_ratings.sql",
                    tables=tables,
                    method=name,
                    by_item=name == "popular",
                    mean_rating=statistics.mean_rating,
                )
            if lists is not None or predictions is not None:
                self.score_output(name, lists, predictions, name)

    def score_output(
        self, label: str, lists: Relation | None, predictions: Relation | None, method: str
    ) -> None:
        """Score `lists` and `predictions`. A row with another `method` counts as a fallback."""
        workspace, con, k = self.workspace, self.workspace.con, self.scoring.k
        tables: dict[str, Any] = dict(self.ground_truth)
        parameters = {"algorithm": label, "fold": self.fold, "k": k, "method": method}

        def append_result(name: str, path: str) -> TableName:
            query_options = {"tables": tables, "has_lists": lists is not None, **parameters}
            if name in self.results:
                workspace.append_rows(self.results[name], path, **query_options)
            else:
                self.results[name] = workspace.create_table(name, path, **query_options)
            return self.results[name]

        empty = workspace.build_relation("evaluation/metrics/empty_output.sql", tables=tables)
        con.register("cfsql_output", empty if predictions is None else predictions)
        tables["rating_errors"] = workspace.create_table(
            "rating_errors", "evaluation/metrics/rating_errors.sql", method=method
        )
        con.register("cfsql_output", empty if lists is None else lists)
        list_items = append_result("list_items", "evaluation/metrics/list_items.sql")
        new_rows = f"{list_items} WHERE algorithm = {format_literal(label)} AND fold = {self.fold}"
        for name, rows in (("lists", new_rows), ("relevant", tables["relevant_pairs"])):
            tables[name] = add_column_aliases(rows, user_key="test_user", item_key="item_id")
        append_result("user_scores", "evaluation/metrics/user_scores.sql")
        append_result("list_statistics", "evaluation/metrics/list_statistics.sql")
        con.unregister("cfsql_output")
        if label not in self.labels:
            self.labels.append(label)

    def clear_results(self) -> None:
        """Discard all scores. The current fold's ground truth remains valid."""
        self.labels.clear()
        self.results.clear()

    def _can_score_ratings(self) -> bool:
        has_ratings = self.holdout_format.is_explicit and not self.holdout_format.visitor_rows
        can_predict = self.manifest is not None and self.manifest.statistics.is_explicit
        return self.needs_ratings and has_ratings and can_predict

    def _recommend(
        self, model: Model, users: Relation | TableName, rules: dict[str, Any]
    ) -> Relation | None:
        k = self.scoring.k
        if self.scoring.where is not None:  # by ID, since an old model may have other attributes
            eligible_items = self.workspace.con.table(self.ground_truth["eligible_items"])
            rules = rules | {"among": list_id_texts(eligible_items.select("item_id"), "item")}
        if self.holdout_format.visitor_rows:
            return self._recommend_for_visitors(model, rules | {"n": k})
        return model.recommend_for(users, k, seen=self.scoring.seen, **rules) if k else None

    def _recommend_for_visitors(self, model: Model, options: dict[str, Any]) -> Relation:
        workspace, explicit = self.workspace, self.holdout_format.is_explicit
        if boosts := options.get("boost"):  # a visitor's ID is unrelated to a user's
            keys = [key for key in boosts if not isinstance(key, tuple) or key[0] is None]
            options = options | {"boost": {key: boosts[key] for key in keys}}
        lists = workspace.create_table(
            "visitor_lists", "evaluation/visitors/lists.sql#empty", tables=self.ground_truth
        )
        path, names = "evaluation/visitors/requests.sql", model.manifest.object_names
        visitors = workspace.create_table(
            "visitors", path, tables=self.ground_truth, object_names=names, explicit=explicit
        )
        if self.holdout_format.has_sessions:
            batches = _recommend_for_sessions(workspace, model, visitors, options)
        else:
            batches = _recommend_for_baskets(model, visitors, options, explicit=explicit)
        for batch in batches:
            batch.select("visitor, item_id, rank, method").insert_into(lists)
        tables = {"visitor_lists": lists, "visitors": visitors}
        return workspace.build_relation("evaluation/visitors/lists.sql#with_users", tables=tables)


def _recommend_for_sessions(
    workspace: Workspace, model: Model, visitors: TableName, options: dict[str, Any]
) -> Iterator[Relation]:
    """Yield the lists in one batch, unless the user ID type has too few unused values for that."""
    visitor_count = workspace.count_rows(visitors)
    unused_ids = workspace.create_table(
        "unused_ids",
        "evaluation/visitors/lists.sql#unused_ids",
        object_names=model.manifest.object_names,
        candidate_count=model.manifest.statistics.user_count + visitor_count,
    )
    tables = {"visitors": visitors, "unused_ids": unused_ids}
    for start in range(0, visitor_count, workspace.count_rows(unused_ids)):
        sessions = workspace.create_table(
            "sessions", "evaluation/visitors/lists.sql#sessions", tables=tables, start=start
        )
        lists = model.recommend_for(sessions, **options).set_alias("lists")
        same_user = f"lists.user_id IS NOT DISTINCT FROM {sessions}.user_id"
        yield lists.join(workspace.con.table(sessions), same_user)


def _recommend_for_baskets(
    model: Model, visitors: TableName, options: dict[str, Any], *, explicit: bool
) -> Iterator[Relation]:
    """Yield one list for each basket. A batch would need `recent`, which implies an order."""
    baskets = model.con.sql(f"SELECT visitor, items, ratings FROM {visitors}").fetchall()
    for visitor, items, ratings in track_progress(baskets, "Making lists"):
        lists = model.recommend_given(items or [], ratings if explicit else None, **options)
        yield lists.select(f"{visitor} AS visitor, *")
