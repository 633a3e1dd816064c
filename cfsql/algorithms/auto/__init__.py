"""auto, the default: a blend of ALS and a few other signals, with weights learned on a holdout."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, ClassVar, Self, override

from cfsql.algorithms.als import Als, AlsOptions
from cfsql.algorithms.auto.signal_set import FEATURES, SignalSet
from cfsql.algorithms.base import TrainingContext
from cfsql.algorithms.factors.fitter import Fitter, RatingSampler
from cfsql.algorithms.popular import list_half_lives
from cfsql.algorithms.signals import (
    CONTEXTS,
    ModelRenderer,
    Repeats,
    Score,
    Signal,
    build_tiered_union,
    render_reasons,
)
from cfsql.algorithms.statistics import DatasetStatistics
from cfsql.db.templates import Materialized, ObjectNames, Sql, TableName
lazy from cfsql.algorithms.auto.learning import build_default_weights
lazy from cfsql.algorithms.auto.validation import learn_weights
lazy from cfsql.algorithms.products import FeatureProducts
lazy from cfsql.algorithms.sequence_vectors.fitting import WarmStart, reuse_sequence_vectors

# The mean of few sweeps is noisy, which matters most on small data, where more cost little.
_MIN_SWEEPS, _MAX_SWEEPS, _SWEEP_BUDGET = 30, 100, 2_400_000  # the budget is sweeps times ratings
_DAILY_PAIRS_FOR_FORECAST = 100  # with fewer, the forecast of the next day gets less weight
_MIN_REASON_WEIGHT = 1e-3  # so that a signal of weight 0 still has reasons
# With fewer or more ratings, solving for the rating vectors predicts nearly as well as sampling.
_SAMPLED_RATING_COUNTS = range(10_000, 2_000_000)


@dataclass(frozen=True)
class _AutoAls(Als):
    """The ALS inside `Auto`, which samples the rating vectors where that predicts better."""

    name: ClassVar[str] = "auto"  # the owner of its tables

    @override
    def _fit_ratings(self, fitter: Fitter) -> Self:
        rating_count = fitter.context.statistics.rating_count
        if (
            not self._get_rating_penalty()
            and isinstance(fitter, RatingSampler)
            and rating_count in _SAMPLED_RATING_COUNTS
        ):
            sweep_count = min(max(_SWEEP_BUDGET // rating_count, _MIN_SWEEPS), _MAX_SWEEPS)
            return self._sample_ratings(fitter, sweep_count)
        return super()._fit_ratings(fitter)


@dataclass(frozen=True)
class LearnedBlend:
    """The `learned` of `Auto`. Each matrix has a row for each of CONTEXTS."""

    signal_set: SignalSet
    feature_weights: list[list[float]]
    scales: list[list[float]]
    prior_weights: list[list[float]]
    repeat_weights: list[list[float]]
    validation_ndcg: dict[str, float]

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        return cls(
            signal_set=SignalSet.from_json(document["signals"]),
            feature_weights=document["weights"],
            scales=document["scales"],
            prior_weights=document["priors"],
            repeat_weights=document["repeats"],
            validation_ndcg=document["validation"],
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "signals": self.signal_set.to_json(),
            "weights": self.feature_weights,
            "scales": self.scales,
            "priors": self.prior_weights,
            "repeats": self.repeat_weights,
            "validation": self.validation_ndcg,
        }

    def sum_signal_weights(self, context_index: int) -> dict[str, float]:
        """Return the total weight of each signal's features for rated items in one context."""
        totals: dict[str, float] = {}
        weights = self.feature_weights[context_index]
        for name, weight in zip(self.signal_set.features, weights, strict=True):
            if not FEATURES[name].counterpart:
                signal = FEATURES[name].signal
                totals[signal] = round(totals.get(signal, 0) + weight, 2)
        return totals

    def summarize_weights(self, context_index: int) -> dict[str, float]:
        """Return `sum_signal_weights`, and the weights of recent users and of new items."""
        signal_set, priors = self.signal_set, self.prior_weights[context_index]
        totals = self.sum_signal_weights(context_index)
        # For the order of the priors, see sql/algorithms/blend/priors.sql.
        totals["trend"] = round(sum(priors[1 : len(signal_set.half_lives) + 1]), 2)
        if signal_set.has_unrated_features:
            weights = zip(signal_set.features, self.feature_weights[context_index], strict=True)
            totals |= {name: round(each, 2) for name, each in weights if FEATURES[name].counterpart}
            totals["freshness"] = round(priors[-1], 2)
        return totals

    def persist_priors(self, context: TrainingContext, item_features: TableName) -> TableName:
        path, tables = "algorithms/blend/priors.sql#scores", {"item_features": item_features}
        statistics, next_day_weight = context.statistics, 0.0
        if statistics.popular_half_life and len(self.signal_set.half_lives) > 1:
            daily_pairs = statistics.rating_count / statistics.period_days
            next_day_weight = min(daily_pairs / _DAILY_PAIRS_FOR_FORECAST, 1.0)
        return context.persist_table(
            "priors",
            path,
            tables=tables,
            prior_weights=self.prior_weights,
            next_day_weight=next_day_weight,
        )


@dataclass(frozen=True)
class Auto(AlsOptions):
    """Ranks by the blend. Its options, views, predictions and similarities are those of `als`."""

    name: ClassVar[str] = "auto"
    runs_on_spark: ClassVar[bool] = True
    exports_from_spark: ClassVar[bool] = False

    @property
    def als(self) -> Als:
        return _AutoAls(**self.get_settings())

    @property
    def _blend(self) -> LearnedBlend:
        return LearnedBlend.from_json(self.learned)

    @override
    def fit(self, context: TrainingContext) -> Self:
        return self._copy_options(self.als.fit(context))._fit_blend(context)

    @override
    def update(self, context: TrainingContext, previous: ObjectNames) -> Self:
        updated, start = self._copy_options(self.als.update(context, previous)), None
        if self.learned and self._blend.signal_set.has_sequence_vectors:
            start = WarmStart.read(context, previous, is_update=True)
        return updated._fit_blend(context, start)

    @override
    def update_catalog(self, context: TrainingContext, previous: ObjectNames) -> Self:
        blend = self._blend
        self.als.update_catalog(context, previous)
        if any(FEATURES[name].link_column for name in blend.signal_set.features):
            context.reuse_table(previous, "item_links")
        if blend.signal_set.has_sequence_vectors:
            reuse_sequence_vectors(context, previous)
        timeline = context.reuse_table(previous, "timeline")
        blend.persist_priors(context, blend.signal_set.fit_item_features(context, timeline))
        return self

    def fit_with(self, fitter: Fitter) -> Self:
        """Fit only the vectors. `finish_on_driver` must follow."""
        return self._copy_options(self.als.fit_with(fitter))

    def _copy_options(self, fitted_als: Als) -> Self:
        return replace(self, **fitted_als.get_settings())

    def finish_on_driver(self, context: TrainingContext) -> Self:
        self.als.finish_on_driver(context)
        return self._fit_blend(context)

    def _fit_blend(self, context: TrainingContext, start: WarmStart | None = None) -> Self:
        """Fit the other signals, and learn the weights unless `learned` already has them."""
        if not self.learned:
            return replace(self, learned=self._learn_blend(context).to_json())
        blend = self._blend
        blend.persist_priors(context, blend.signal_set.fit(context, start))
        return self

    def _learn_blend(self, context: TrainingContext) -> LearnedBlend:
        validation_ndcg: dict[str, float] = {}
        if self.objective == "rating":  # the other signals serve only lists
            signal_set = SignalSet(["als"], False, False, list_half_lives(0))
            weights, start = build_default_weights(signal_set), None
        else:
            available = SignalSet.find_available(context)
            signal_set, weights, validation_ndcg, start = learn_weights(
                context, self.als, available
            )
        item_features = signal_set.fit(context, start)
        renderer = self.create_renderer(context.object_names, context.statistics)
        signals = list(signal_set.build_signals(renderer, self.als).values())
        products = FeatureProducts.from_all_items(context, signals)
        base = signal_set.measure_scales(context, renderer, products)
        blend = LearnedBlend(
            signal_set,
            feature_weights=[each.features.tolist() for each in weights],
            scales=[[float(f"{x:.3g}") for x in each.scales * base] for each in weights],
            prior_weights=[each.priors.tolist() for each in weights],
            repeat_weights=[each.repeats.round(3).tolist() for each in weights],
            validation_ndcg=validation_ndcg,
        )
        blend.persist_priors(context, item_features)
        return blend

    @override
    def scores_unrated_items(self) -> bool:
        return "content" in self._blend.signal_set.features

    @override
    def get_diagnostics(self) -> dict[str, Any]:
        blend = self._blend
        weights = {name: blend.summarize_weights(index) for index, name in enumerate(CONTEXTS)}
        return {"weights": weights, "validation_ndcg": blend.validation_ndcg or None}

    @override
    def get_sql_parameters(self, statistics: DatasetStatistics) -> dict[str, Any]:
        scores_repeats = bool(self.learned) and self._blend.signal_set.has_repeats
        return super().get_sql_parameters(statistics) | {"scores_repeats": scores_repeats}

    @override
    def build_signals(self, renderer: ModelRenderer) -> list[Signal]:
        return list(self._blend.signal_set.build_signals(renderer, self.als).values())

    @override
    def build_score(self, renderer: ModelRenderer) -> Score:
        blend, repeats = self._blend, None
        if blend.signal_set.has_repeats:
            repeats = Repeats(blend.repeat_weights, renderer.get_algorithm_name("habit_items"))
        signals, priors = self.build_signals(renderer), renderer.get_algorithm_name("priors")
        return Score(signals, blend.feature_weights, blend.scales, priors, repeats)

    @override
    def build_queries(self, renderer: ModelRenderer) -> dict[str, Sql]:
        queries = self.als.build_queries(renderer)
        weights = [self._blend.sum_signal_weights(index) for index in range(len(CONTEXTS))]
        content_reasons = renderer.render("algorithms/content/reasons.sql")
        reasons = {"als": queries["reasons"], "content": content_reasons}
        if self._blend.signal_set.has_sequence_vectors:
            path = "algorithms/sequence_vectors/signal.sql#reasons"
            reasons["sequence_vectors"] = renderer.render(path)
        if links := self._blend.signal_set.build_signals(renderer, self.als).get("links"):
            for name, features in groupby(links.features, lambda each: FEATURES[each.name].signal):
                reasons[name] = render_reasons(renderer, links, list(features))
        results = Materialized(build_tiered_union(reasons[name] for name in weights[0]))
        queries["reasons"] = renderer.render(
            "algorithms/blend/members.sql#reasons",
            tables={"cfsql_member_results": results},
            context_weights=[
                [
                    (weight + _MIN_REASON_WEIGHT) / (sum(row.values()) + _MIN_REASON_WEIGHT)
                    for weight in row.values()
                ]
                for row in weights
            ],
        )
        return queries

    @override
    def build_views(self, renderer: ModelRenderer) -> dict[str, Sql]:
        return self.als.build_views(renderer)

    @override
    def estimate_score_cost(self) -> float:
        return self.als.estimate_score_cost() + 4
