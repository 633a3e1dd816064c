"""als and bpmf: a vector for each user and item, whose inner product is the score.

A model has up to two sets of vectors, from one solver: one ranks, and one predicts ratings.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, Self, override

from cfsql.algorithms.base import Algorithm, Damping, Regularization, TrainingContext
from cfsql.algorithms.factors.fitter import Fitter, RatingSampler, create_fitter
from cfsql.algorithms.factors.objectives import MatrixSize, RankingHyperparameters, RatingObjective
from cfsql.algorithms.factors.transfer import disable_compression
from cfsql.algorithms.signals import (
    Channel,
    DenseSignal,
    Feature,
    ModelRenderer,
    Signal,
    format_channel_names,
)
from cfsql.algorithms.statistics import DatasetStatistics
from cfsql.db.templates import ENTITY_TYPES, ObjectNames, Sql, add_column_aliases
from cfsql.errors import CfsqlError, format_option
from cfsql.holdout.search import Range, SearchSpace, build_relative_space, round_significant_digits
from cfsql.options import Option
lazy from cfsql.algorithms.content.regression import persist_predicted_vectors

Iterations = Annotated[
    int | None,
    Option("Rounds of fitting. Default: 12, or fewer on large data; for bpmf, 200.", 1, 100_000),
]
_RANKING_FACTORS = 64  # where the search starts
_RATING_FACTORS = 30  # with its two coordinates for biases, a vector fills two cache lines
_SAMPLED_RATING_FACTORS, _BPMF_SWEEPS = 32, 200


@dataclass(frozen=True)
class AlsOptions(Algorithm):
    """The options of als, bpmf and auto, and the methods that depend on nothing else."""

    title: ClassVar[str] = "For auto, als and bpmf"
    decay_option: ClassVar[str] = "recency"

    objective: Annotated[
        Literal["both", "ranking", "rating"] | None,
        Option("What to fit. Default: both for explicit ratings, else ranking."),
    ] = None
    factors: Annotated[
        int | None, Option("Length of the vectors. Default: from the data.", 1, 2048)
    ] = None
    iterations: Iterations = None
    regularization: Regularization = None
    penalty_growth: Annotated[
        float | None,
        Option(
            "The power of its count that scales a row's penalty. Default: 0.5, or 0 with "
            "--regularization.",
            0,
            1,
        ),
    ] = None
    alpha: Annotated[
        float | None, Option("Extra confidence in a pair that was seen. Default: from the data.", 0)
    ] = None
    damping: Damping = None
    recency: Annotated[
        float | None,
        Option(
            "A half-life in days for the ranking vectors; 0 for none. Default: from the data.", 0
        ),
    ] = None
    rating_factors: Annotated[
        int | None,
        Option(
            "Length of the vectors that predict. Default: --factors, or 30; for bpmf, 32.", 1, 2048
        ),
    ] = None
    rating_regularization: Annotated[
        float | None, Option("Penalty on the vectors that predict. Default: from the data.", 1e-6)
    ] = None

    @override
    def get_sql_parameters(self, statistics: DatasetStatistics) -> dict[str, Any]:
        return super().get_sql_parameters(statistics) | {"damping": self.damping or 0}

    @override
    def get_search_space(self, statistics: DatasetStatistics, *, for_ratings: bool) -> SearchSpace:
        if for_ratings:
            return build_relative_space(
                self, rating_factors=(0.25, 4), rating_regularization=(0.5, 2)
            )
        space = build_relative_space(
            self, regularization=(0.5, 2), factors=(0.5, 1.5), alpha=(0.3, 3)
        )
        space["penalty_growth"] = Range(0, 0.75)
        return space | ({"damping": Range(0, 1)} if statistics.is_graded else {})

    @override
    def restrict_to_ratings(self) -> Self:
        if self.objective in (None, "both"):
            # With objective="rating", `regularization` would apply to the rating vectors.
            return replace(self, objective="rating", regularization=None)
        return self


@dataclass(frozen=True)
class Als(AlsOptions):
    """Alternating least squares."""

    name: ClassVar[str] = "als"
    runs_on_spark: ClassVar[bool] = True

    @override
    def fit(self, context: TrainingContext) -> Self:
        width = max(self.factors or 0, self.rating_factors or 0, _RANKING_FACTORS)
        with create_fitter(context, width) as fitter:
            fitted = self.fit_with(fitter)
        return fitted.finish_on_driver(context)

    @override
    def update(self, context: TrainingContext, previous: ObjectNames) -> Self:
        width = max(self.factors or 0, self.rating_factors or 0)
        with create_fitter(context, width, previous) as fitter:
            fitted = self.fit_with(fitter)
        return fitted.finish_on_driver(context)

    @override
    def update_catalog(self, context: TrainingContext, previous: ObjectNames) -> Self:
        with disable_compression(context.workspace.con):
            for name in self._list_fitted_tables():
                context.reuse_table(previous, name)
        return self.finish_on_driver(context)

    def _list_fitted_tables(self) -> list[str]:
        rating_tables = ["user_rating_factors", "item_rating_factors"]
        ranking_tables = ["user_factors", "item_factors", "fold_in"]
        return ranking_tables + (rating_tables if self.objective != "ranking" else [])

    def finish_on_driver(self, context: TrainingContext) -> Self:
        """Predict the ranking and fold-in vectors of the unrated items from their attributes."""
        if context.statistics.has_predicted_vectors:
            persist_predicted_vectors(context)
        return self

    def fit_with(self, fitter: Fitter) -> Self:
        """Choose the unset options, and have `fitter` compute the vectors, here or on Spark."""
        statistics = fitter.context.statistics
        self._validate_options(statistics)
        fitted = replace(
            self,
            objective=self.objective or ("both" if statistics.is_explicit else "ranking"),
            iterations=self.iterations or fitter.matrix_size.estimate_iterations(),
        )
        if fitted.objective != "ranking":
            fitted = fitted._fit_ratings(fitter)
        if fitted.objective != "rating":
            fitted = fitted._fit_ranking(fitter)
        return fitted

    def _validate_options(self, statistics: DatasetStatistics) -> None:
        if not statistics.is_explicit and self.objective in ("both", "rating"):
            raise CfsqlError(
                f"{format_option('objective', self.objective)} needs ratings, and the data is"
                f" {statistics.feedback} feedback.\n"
                f"Omit it, or set {format_option('feedback', 'explicit')}."
            )
        if self.recency and not statistics.data_through:
            raise CfsqlError(
                f"{format_option('recency')} needs timestamps. Name their column with"
                f" {format_option('time_col')}."
            )

    def _fit_ranking(self, fitter: Fitter) -> Self:
        """Fit the ranking vectors. Setting `regularization` disables the search for all options."""
        size, should_search = fitter.matrix_size, self.regularization is None
        default_alpha = round_significant_digits(size.estimate_alpha())
        default_growth = 0.5 if should_search else 0.0
        options = RankingHyperparameters(
            factors=self.factors or _RANKING_FACTORS,
            alpha=default_alpha if self.alpha is None else self.alpha,
            damping=0.5 if self.damping is None else self.damping,
            recency=self.recency or 0.0,
            growth=default_growth if self.penalty_growth is None else self.penalty_growth,
        )
        if should_search:
            options = fitter.search_ranking(options, set(self.get_settings()), self.half_life)
        objective = options.build_objective(size)
        if self.regularization:
            objective = replace(objective, regularization=self.regularization)
        fitter.fit_ranking(objective, options, self.half_life, self._get_als_iterations(size))
        return replace(
            self,
            factors=objective.factors,
            regularization=objective.regularization,
            penalty_growth=objective.growth,
            alpha=objective.alpha,
            damping=options.damping,
            recency=options.recency,
        )

    def _get_als_iterations(self, size: MatrixSize) -> int:
        return self.iterations or size.estimate_iterations()

    def _get_rating_penalty(self) -> float | None:
        """Return the penalty of the rating vectors, if an option sets it."""
        shared_penalty = self.regularization if self.objective == "rating" else None
        return self.rating_regularization or shared_penalty

    def _fit_ratings(self, fitter: Fitter) -> Self:
        factors = self.rating_factors or self.factors or _RATING_FACTORS
        if penalty := self._get_rating_penalty():
            objective = RatingObjective(factors, penalty)
        else:
            objective = fitter.search_rating(RatingObjective(factors))
        vectors = fitter.fit_rating(objective, self._get_als_iterations(fitter.matrix_size))
        fitter.persist_rating(objective, vectors, is_only_objective=self.objective == "rating")
        return replace(self, rating_factors=factors, rating_regularization=objective.regularization)

    def _sample_ratings(self, fitter: Fitter, sweep_count: int) -> Self:
        """Do the work of `_fit_ratings` by Gibbs sampling."""
        assert isinstance(fitter, RatingSampler)
        objective = RatingObjective(self.rating_factors or self.factors or _SAMPLED_RATING_FACTORS)
        vectors = fitter.sample_rating(objective, sweep_count)
        fitter.persist_rating(objective, vectors, is_only_objective=self.objective == "rating")
        return replace(self, rating_factors=objective.factors)

    @override
    def scores_unrated_items(self) -> bool:
        return True

    @override
    def build_signals(self, renderer: ModelRenderer) -> list[Signal]:
        signal = self.build_dense_signal(renderer, self.name, {})
        return [replace(signal, items=Sql(f"FROM {_select_item_vectors(renderer, 'factors')}"))]

    def build_dense_signal(
        self, renderer: ModelRenderer, name: str, channels: dict[str, Channel]
    ) -> DenseSignal:
        """Return the feature `name` of the rated items' vectors, and one for each of `channels`."""
        users = renderer.render(
            "algorithms/factors/serve/recent_likes.sql",
            exponent=1 - min(self.damping or 0.0, 0.5),
            channel_names=format_channel_names(channels),
            has_channels=bool(channels),
        )
        return DenseSignal(
            features=[
                Feature(name),
                *(Feature(channel, channel, group=name) for channel in channels),
            ],
            users=users,
            items=Sql(f"FROM {renderer.get_algorithm_name('item_factors')}"),
            channels=channels,
            user_vectors=renderer.get_algorithm_name("user_factors"),
            fold_in=_select_item_vectors(renderer, "fold_in"),
            is_quantized=renderer.statistics.has_quantized_vectors,
        )

    @override
    def build_queries(self, renderer: ModelRenderer) -> dict[str, Sql]:
        queries = {
            "reasons": renderer.render(
                "algorithms/factors/serve/reasons.sql",
                item_factors=_select_item_vectors(renderer, "factors"),
                fold_in=_select_item_vectors(renderer, "fold_in"),
            ),
            "similar_pairs": renderer.render("algorithms/factors/serve/similar.sql#pairs"),
        }
        if self.objective != "ranking":
            queries["predictions"] = renderer.render("algorithms/factors/serve/predictions.sql")
        for entity_type in ENTITY_TYPES:
            table = renderer.get_algorithm_name(f"{entity_type}_factors")
            tables = {"cfsql_vectors": add_column_aliases(table, idx=f"{entity_type}_idx")}
            queries[f"similar_{entity_type}s"] = renderer.render(
                "algorithms/factors/serve/similar.sql#all", tables=tables
            )
        return queries

    @override
    def build_views(self, renderer: ModelRenderer) -> dict[str, Sql]:
        return _build_vector_views(renderer, "factors", _select_item_vectors(renderer, "factors"))

    @override
    def build_exports(self, renderer: ModelRenderer) -> dict[str, Sql]:
        if self.objective == "ranking":
            return self.build_views(renderer)
        item_vectors = renderer.get_algorithm_name("item_rating_factors")
        return self.build_views(renderer) | _build_vector_views(
            renderer, "rating_factors", item_vectors
        )

    @override
    def estimate_score_cost(self) -> float:
        return 2 + (self.factors or self.rating_factors or 0) / 80


def _select_item_vectors(renderer: ModelRenderer, column: Literal["factors", "fold_in"]) -> Sql:
    """Return a table or a subquery of item_idx and factors, with any predicted vectors."""
    fitted = renderer.get_algorithm_name("item_factors" if column == "factors" else "fold_in")
    if not renderer.statistics.has_predicted_vectors:
        return fitted
    path = "algorithms/factors/serve/vectors.sql#with_predicted"
    return Sql(f"({renderer.render(path, fitted=fitted, column=Sql(column))})")


def _build_vector_views(renderer: ModelRenderer, name: str, item_vectors: Sql) -> dict[str, Sql]:
    """Return the views user_<name> and item_<name>, with IDs in place of indexes."""
    tables = {"user": renderer.get_algorithm_name(f"user_{name}"), "item": item_vectors}
    return {
        f"{entity_type}_{name}": renderer.render(
            f"algorithms/factors/serve/vectors.sql#{entity_type}", vectors=tables[entity_type]
        )
        for entity_type in ENTITY_TYPES
    }


@dataclass(frozen=True)
class Bpmf(Als):
    """Bayesian probabilistic matrix factorization: the rating vectors are sampled, not solved.

    Its ranking vectors are those of als, since predicted ratings rank poorly.
    """

    name: ClassVar[str] = "bpmf"
    runs_on_spark: ClassVar[bool] = False

    iterations: Iterations = _BPMF_SWEEPS
    rating_regularization: None = None  # not an option here: it is sampled

    @override
    def _get_als_iterations(self, size: MatrixSize) -> int:
        return size.estimate_iterations()  # `iterations` counts the sampler's sweeps

    @override
    def _fit_ratings(self, fitter: Fitter) -> Self:
        return self._sample_ratings(fitter, self.iterations or _BPMF_SWEEPS)

    @override
    def get_search_space(self, statistics: DatasetStatistics, *, for_ratings: bool) -> SearchSpace:
        if for_ratings:
            return build_relative_space(self, rating_factors=(0.5, 2))
        return super().get_search_space(statistics, for_ratings=False)
