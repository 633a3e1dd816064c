"""Fits an objective, from scratch or from a previous model, and stores the vectors."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

from cfsql.algorithms.base import TrainingContext
from cfsql.algorithms.factors import gibbs, search
from cfsql.algorithms.factors.alternation import (
    Sides,
    SolverPool,
    Vectors,
    build_schedule,
    build_sides,
    initialize_vectors,
    open_solver_pool,
    run_half_steps,
)
from cfsql.algorithms.factors.objectives import (
    ITEMS,
    MatrixSize,
    Objective,
    RankingHyperparameters,
    RankingObjective,
    RatingObjective,
)
from cfsql.algorithms.factors.solver import BlockedRows
from cfsql.algorithms.factors.transfer import (
    CooMatrix,
    estimate_memory_bytes,
    load_previous_vectors,
    persist_vectors,
    quantize_vectors,
    read_item_positions,
    read_strengths,
    read_z_scores,
    reserve_memory,
)
from cfsql.db.progress import track_progress
from cfsql.db.templates import ENTITY_TYPES, ObjectNames
from cfsql.errors import format_option

_UPDATE_SOLVER_STEPS = 2  # of conjugate gradients, since an update runs only one iteration
_PRIOR_FACTORS = 40  # the length of the sampler's features f


class Fitter(Protocol):
    """The computations that `Als.fit_with` delegates to this machine or to a cluster."""

    @property
    def context(self) -> TrainingContext: ...

    @property
    def matrix_size(self) -> MatrixSize: ...

    def search_ranking(
        self, initial: RankingHyperparameters, fixed_options: set[str], half_life: float | None, /
    ) -> RankingHyperparameters: ...

    def search_rating(self, initial: RatingObjective, /) -> RatingObjective: ...

    def fit_ranking(
        self,
        objective: RankingObjective,
        options: RankingHyperparameters,
        half_life: float | None,
        iterations: int,
        /,
    ) -> None:
        """Fit and persist user_factors, item_factors and fold_in."""

    def fit_rating(self, objective: RatingObjective, iterations: int, /) -> Any:
        """Return the rating vectors, in the form that this fitter's `persist_rating` takes."""

    def persist_rating(
        self, objective: RatingObjective, vectors: Any, /, *, is_only_objective: bool
    ) -> None:
        """Persist the rating vectors. If `is_only_objective`, they are the ranking vectors too."""


@runtime_checkable
class RatingSampler(Protocol):
    """A fitter that can also run the Gibbs sampler."""

    def sample_rating(self, objective: RatingObjective, sweep_count: int) -> Any:
        """Return the posterior means of the rating vectors, in the form of `fit_rating`."""


@dataclass(frozen=True)
class LocalFitter:
    """The `Fitter` and `RatingSampler` of this machine. With `previous`, it updates that model."""

    context: TrainingContext
    pool: SolverPool
    previous: ObjectNames | None = None

    @cached_property
    def matrix_size(self) -> MatrixSize:
        return MatrixSize.read(self.context.workspace)

    def search_ranking(
        self, initial: RankingHyperparameters, fixed_options: set[str], half_life: float | None
    ) -> RankingHyperparameters:
        return search.search_ranking(self.context, self.pool, initial, fixed_options, half_life)

    def search_rating(self, initial: RatingObjective) -> RatingObjective:
        return search.search_rating(self.context, self.pool, initial)

    def fit_ranking(
        self,
        objective: RankingObjective,
        options: RankingHyperparameters,
        half_life: float | None,
        iterations: int,
    ) -> None:
        strengths = read_strengths(self.context, options.damping, options.recency, half_life)
        sides = self._build_sides(strengths, objective)
        del strengths
        vectors = self._fit_vectors(objective, sides, iterations, "factors")
        del sides
        self._persist_sides("factors", vectors)
        fold_in = objective.compute_fold_in(vectors[ITEMS], self.pool.compute_gram(vectors[ITEMS]))
        persist_vectors(self.context, "fold_in", "item", fold_in)

    def fit_rating(self, objective: RatingObjective, iterations: int) -> Vectors:
        sides = self._build_sides(read_z_scores(self.context), objective)
        return self._fit_vectors(objective, sides, iterations, "rating_factors")

    def sample_rating(self, objective: RatingObjective, sweep_count: int) -> Vectors:
        if self.previous:  # a chain cannot be updated, only run again
            return replace(self, previous=None).sample_rating(objective, sweep_count)
        sides = self._build_sides(read_z_scores(self.context), objective, gibbs.SOLVER_STEPS)
        # The priors' features are the ranking vectors of the binary matrix of rated pairs.
        penalty = 0.7 * self.matrix_size.estimate_regularization(alpha=1.0)
        ranking = RankingObjective(_PRIOR_FACTORS, penalty, growth=0.5, alpha=1.0)
        binary_sides = (_binarize(sides[0]), _binarize(sides[1]))
        embeddings = self._fit_vectors(ranking, binary_sides, 8, "priors")
        users, items = (
            gibbs.Prior(*each, objective.width) for each in zip(embeddings, sides, strict=True)
        )
        initial = self._fit_vectors(objective, sides, 4, "initial_vectors")
        seed = self.context.workspace.seed
        chain = gibbs.Chain(self.pool, objective, sides, initial, (users, items), seed)
        sweeps = track_progress(range(sweep_count), "Sampling")
        return chain.compute_posterior_mean(sweeps, burn_in=sweep_count // 10)

    def persist_rating(
        self, objective: RatingObjective, vectors: Vectors, *, is_only_objective: bool
    ) -> None:
        self._persist_sides("rating_factors", vectors)
        if is_only_objective:
            self._persist_sides("factors", vectors)
            fold_in = objective.compute_fold_in(vectors[ITEMS][:-1])
            persist_vectors(self.context, "fold_in", "item", fold_in)

    def _build_sides(self, matrix: CooMatrix, objective: Objective, steps: int = 1) -> Sides:
        """Return both sides' blocks. In an update, they have only the rows with new ratings."""
        if self.previous is None:
            return build_sides(self.pool, matrix, objective.width, steps=steps)
        tables = (self.context.workspace.con.table(f"{each}_changes") for each in ENTITY_TYPES)
        row_masks = [table.select("changed").fetchnumpy()["changed"] for table in tables]
        return build_sides(self.pool, matrix, objective.width, row_masks, _UPDATE_SOLVER_STEPS)

    def _fit_vectors(
        self, objective: Objective, sides: Sides, iterations: int, name: str
    ) -> Vectors:
        """Run ALS. An update starts from the previous model's user_<name> and item_<name>."""
        context, seed = self.context, self.context.workspace.seed
        vectors = initialize_vectors(objective, sides, read_item_positions(context), seed)
        if self.previous is None:
            label = f"Fitting {name.replace('_', ' ')}"
            schedule = track_progress(build_schedule(iterations), label)
            return run_half_steps(self.pool, objective, sides, vectors, schedule)
        vectors[ITEMS][:, : objective.factors] = 0  # a new item must not move its users at random
        for entity_type, out in zip(ENTITY_TYPES, vectors, strict=True):
            load_previous_vectors(context, self.previous, f"{entity_type}_{name}", entity_type, out)
        return run_half_steps(
            self.pool, objective, sides, vectors, build_schedule(1), _UPDATE_SOLVER_STEPS
        )

    def _persist_sides(self, name: str, vectors: Vectors) -> None:
        """Persist user_<name> and item_<name>. The vectors that rank are quantized."""
        for entity_type, side_vectors in zip(ENTITY_TYPES, vectors, strict=True):
            stored = quantize_vectors(side_vectors) if name == "factors" else side_vectors
            persist_vectors(self.context, f"{entity_type}_{name}", entity_type, stored)


def _binarize(ratings: BlockedRows) -> BlockedRows:
    return replace(ratings, blocks=[replace(block, values=block.mask) for block in ratings.blocks])


@contextmanager
def create_fitter(
    context: TrainingContext, width: int, previous: ObjectNames | None = None
) -> Iterator[LocalFitter]:
    """Yield this machine's fitter, with memory reserved for vectors of length `width`."""
    hint = f"lower {format_option('factors')}, or train with {format_option('spark')}"
    with (
        reserve_memory(context, estimate_memory_bytes(context, width), hint),
        open_solver_pool(context.workspace) as pool,
    ):
        yield LocalFitter(context, pool, previous)
