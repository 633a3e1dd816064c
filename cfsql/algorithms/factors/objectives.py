"""The loss functions, and heuristics for their hyperparameters.

An objective turns a block of ratings into the solver's system. It holds only numbers, so that it
can be sent to a Spark executor.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from cfsql.algorithms.factors.solver import (
    BlockedRows,
    Floats,
    GatheredVectors,
    RowBlock,
    generate_random_vectors,
    solve_rows,
)
from cfsql.db.workspace import Engine
from cfsql.holdout.search import round_significant_digits

USERS, ITEMS = 0, 1  # the two sides, as indexes of pairs and of ENTITY_TYPES


@dataclass(frozen=True)
class HalfStep:
    """The values that all rows of a half-step share."""

    side: int  # USERS or ITEMS: whose vectors are solved for
    mean_rating_count: float  # over the non-empty rows of that side
    eigenvalues: Floats  # of the fixed side's Gram matrix, if the objective `uses_eigenbasis`
    mean_square: Floats  # of each coordinate of the fixed side, over all ratings
    steps: int  # of conjugate gradients
    relaxation: float = 1.0


@dataclass(frozen=True)
class RankingObjective:
    """Separates observed pairs from all others (Hu, Koren and Volinsky's iALS).

    loss = Σ_all pairs c (p - x·y)² + Σ_rows λ (n / mean n)^growth |x|²

    A pair of strength s has confidence c = 1 + α s and p = (min(s, 1) + α s) / c. So p is 1 for
    a pair of at least the mean strength, which is 1, and falls to 0, as for an unobserved pair.
    """

    uses_eigenbasis: ClassVar[bool] = True

    factors: int
    regularization: float
    growth: float
    alpha: float

    @property
    def width(self) -> int:
        return self.factors

    def create_initial_vectors(
        self, side: int, positions: NDArray[np.integer], seed: int
    ) -> Floats:
        if side == USERS:
            return np.zeros((len(positions), self.factors), np.float32)
        return generate_random_vectors(positions, self.factors, seed)

    def improve_block(
        self, half_step: HalfStep, block: RowBlock, initial: Floats, fixed: GatheredVectors
    ) -> Floats:
        confidence = self.alpha * block.values  # c - 1; the 1 is in the eigenvalues
        target = np.minimum(block.values, 1) + confidence
        unit_penalty = self.regularization / half_step.mean_rating_count**self.growth
        diagonal = half_step.eigenvalues + unit_penalty * block.counts**self.growth
        system = (fixed, confidence, target, diagonal, half_step.mean_square)
        return solve_rows(initial, *system, half_step.steps, relaxation=half_step.relaxation)

    def compute_fold_in(self, items: Floats, gram: NDArray[np.float64]) -> Floats:
        """Return z(j), the vector of a user who has only item j. A basket's vector is their sum.

        z = (1 + α) A⁻¹y / (1 + α yᵀA⁻¹y), where A = YᵀY + λI (by the Sherman-Morrison formula)
        """
        system = gram + self.regularization * np.eye(self.width)
        solved = items @ np.linalg.inv(system).astype(np.float32)
        scale = (1 + self.alpha) / (1 + self.alpha * np.vecdot(solved, items))
        return solved * scale[:, None]


@dataclass(frozen=True)
class RatingObjective:
    """Fits the observed ratings as z-scores, so that one penalty suits any rating scale.

    loss = Σ_ratings (z - p·q - bias(u) - bias(i))² + Σ_rows λ (1 + n / 250) |p|² + 2.5 bias²

    A user's vector is (p, bias, 1) and an item's (q, 1, bias). The solver does not change the ones.
    """

    uses_eigenbasis: ClassVar[bool] = False

    factors: int
    regularization: float = 7.5  # where the search, or the Gibbs sampler's initial fit, starts

    @property
    def width(self) -> int:
        return self.factors + 2

    def create_initial_vectors(
        self, side: int, positions: NDArray[np.integer], seed: int
    ) -> Floats:
        vectors = np.zeros((len(positions), self.width), np.float32)
        if side == ITEMS:
            vectors[:, : self.factors] = generate_random_vectors(positions, self.factors, seed)
        vectors[:, self._get_constant_index(side)] = 1
        return vectors

    def mask_constant(self, half_step: HalfStep) -> Floats:
        """Return `half_step.mean_square` with infinity at the coordinate that must remain 1."""
        mean_square = half_step.mean_square.copy()
        mean_square[self._get_constant_index(half_step.side)] = np.inf
        return mean_square

    def improve_block(
        self, half_step: HalfStep, block: RowBlock, initial: Floats, fixed: GatheredVectors
    ) -> Floats:
        diagonal = np.full_like(initial, 2.5)
        diagonal[:, : self.factors] = self.regularization * (1 + block.counts / 250)
        system = (fixed, block.mask, block.values, diagonal, self.mask_constant(half_step))
        return solve_rows(initial, *system, half_step.steps, relaxation=half_step.relaxation)

    def compute_fold_in(self, items: Floats) -> Floats:
        """Return (q, 0, 1) for each item: a user with the item's factors, who adds item biases."""
        vectors = items.copy()
        vectors[:, [self._get_constant_index(USERS), self._get_constant_index(ITEMS)]] = 1, 0
        return vectors

    def _get_constant_index(self, side: int) -> int:
        return self.factors + 1 - side


Objective = RankingObjective | RatingObjective


@dataclass(frozen=True)
class MatrixSize:
    """The size of the rating matrix without its empty rows and columns, and heuristics of it."""

    rating_count: int
    user_count: int
    item_count: int

    @classmethod
    def read(cls, engine: Engine) -> Self:
        return cls(**engine.fetch_row("algorithms/factors/matrix_size.sql"))

    @classmethod
    def from_sides(cls, sides: Sequence[BlockedRows]) -> Self:
        user_count, item_count = (max(int(np.count_nonzero(side.counts)), 1) for side in sides)
        return cls(max(int(sides[USERS].counts.sum()), 1), user_count, item_count)

    @property
    def ratings_per_row(self) -> float:
        """The geometric mean of the ratings per user and the ratings per item."""
        return self.rating_count / (self.user_count * self.item_count) ** 0.5

    def estimate_alpha(self) -> float:
        """Return a confidence that grows with sparsity, to balance the unobserved pairs."""
        return min(0.3 * (self.user_count * self.item_count / self.rating_count) ** 0.5, 20.0)

    def estimate_iterations(self) -> int:
        """Return 12 for small data, and else the fewest that reach within about 1% of its nDCG."""
        min_iterations = 5 if self.ratings_per_row >= 60 else 8  # long rows converge sooner
        return int(np.clip(24_000_000 // max(self.rating_count, 1), min_iterations, 12))

    def estimate_regularization(self, alpha: float) -> float:
        """Return a penalty that removes the singular values of noise, but not the largest one.

        Those of noise grow as the square root of `ratings_per_row`.
        """
        noise_level = (1 + alpha) ** 0.6 * self.ratings_per_row**0.5
        return min(noise_level, 0.25 * (1 + alpha) * self.ratings_per_row)


@dataclass(frozen=True)
class RankingHyperparameters:
    """The options of a ranking fit, in a form that carries over from a sample to all the data."""

    factors: int
    alpha: float
    damping: float
    recency: float
    growth: float
    penalty_multiplier: float = 1.0  # of `MatrixSize.estimate_regularization`

    def build_objective(self, size: MatrixSize) -> RankingObjective:
        penalty = self.penalty_multiplier * size.estimate_regularization(self.alpha)
        regularization = round_significant_digits(penalty)
        return RankingObjective(self.factors, regularization, self.growth, self.alpha)
