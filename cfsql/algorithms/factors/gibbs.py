"""Gibbs sampling of the rating model, through the same solver as ALS.

    z(u, i) ~ Normal(x(u) · y(i), 1 / τ)        x(u) ~ Normal(Wᵀ f(u), 1 / λ), and y(i) likewise

f(u) describes which items the user rated, regardless of the values. W, τ and each coordinate's λ
are sampled too, so there is no penalty to tune. A sample of x is the solution of its least-squares
system after noise has been added to the targets and to the prior.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from cfsql.algorithms.factors.alternation import Sides, SolverPool, Vectors, begin_half_step
from cfsql.algorithms.factors.objectives import ITEMS, USERS, RatingObjective
from cfsql.algorithms.factors.solver import (
    BlockedRows,
    Floats,
    GatheredVectors,
    RowBlock,
    compute_eigenbasis,
    solve_rows,
)

SOLVER_STEPS = 3  # of conjugate gradients; with one, the samples have too little variance


class Prior:
    """One side's prior: a Bayesian ridge regression of its vectors on their features f."""

    def __init__(self, embedding: Floats, ratings: BlockedRows, width: int) -> None:
        (self.rows,) = np.nonzero(ratings.counts)
        embedding, activity = embedding[self.rows], np.log(ratings.counts[self.rows])
        direction = embedding / (np.linalg.norm(embedding, axis=1, keepdims=True) + 1e-9)
        activity = (activity - activity.mean()) / (2 * activity.std() + 1e-9)
        features = np.column_stack([direction, activity, np.ones(len(embedding))])
        # In their eigenbasis the features are orthogonal, so W's entries are independent.
        self.eigenvalues, rotation = compute_eigenbasis(features.T @ features)
        self.features = (features @ rotation).astype(np.float32)
        self.means = np.zeros((len(ratings.counts), width), np.float32)
        self.precision, self.weight_precision = np.full(width, 10.0), np.full(width, 10.0)

    def resample(self, vectors: Floats, random: np.random.Generator) -> None:
        """Sample W and the precisions, conditional on `vectors`."""
        rated = vectors[self.rows]
        posterior_precision = self.eigenvalues[:, None] * self.precision + self.weight_precision
        weights = self.features.T @ rated * self.precision / posterior_precision
        weights += random.standard_normal(weights.shape) / np.sqrt(posterior_precision)
        self.means[self.rows] = means = self.features @ weights.astype(np.float32)
        weight_squares, squares = (np.square(each).sum(axis=0) for each in (weights, rated - means))
        self.weight_precision = _sample_precision(random, len(weights), weight_squares, 0.1)
        self.precision = _sample_precision(random, len(rated), squares, 0.5)


def _sample_precision(
    random: np.random.Generator, count: int, sum_of_squares: np.ndarray | np.floating, rate: float
) -> np.ndarray:
    """Sample from the posterior of a precision whose prior is Gamma(1, `rate`)."""
    return random.gamma(1 + count / 2, 1 / (rate + sum_of_squares.astype(np.float64) / 2))


@dataclass
class Chain:
    """The state of the Markov chain."""

    pool: SolverPool
    objective: RatingObjective
    sides: Sides
    vectors: Vectors
    priors: tuple[Prior, Prior]
    seed: int
    noise_precision: float = 1.5  # τ

    def compute_posterior_mean(self, sweeps: Iterable[int], burn_in: int) -> Vectors:
        """Return the mean sample. Samples rotate so slowly that it predicts like their ensemble."""
        users, items = (np.zeros_like(vectors) for vectors in self.vectors)
        with self.pool.pin_to_thread():
            for sweep in sweeps:
                for side, mean in ((USERS, users), (ITEMS, items)):
                    self._sample_side(side, sweep)
                    if sweep >= burn_in:
                        mean += (self.vectors[side] - mean) / (sweep - burn_in + 1)
        return users, items

    def _sample_side(self, side: int, sweep: int) -> None:
        vectors, prior = self.vectors[side], self.priors[side]
        random = np.random.default_rng([self.seed, sweep, side])
        prior.resample(vectors, random)
        half_step = begin_half_step(
            self.pool, self.objective, self.sides, self.vectors, side, SOLVER_STEPS
        )
        mean_square = self.objective.mask_constant(half_step)
        precision, tau = prior.precision.astype(np.float32), np.float32(self.noise_precision)
        squared_errors = np.zeros(len(vectors))

        def sample_block(block: RowBlock, initial: Floats, gathered: GatheredVectors) -> Floats:
            fixed = gathered[:]
            # Each block has its own generator, so that samples do not depend on the threads.
            generator = np.random.default_rng([self.seed, sweep, side, 1 + block.rows[0]])
            target_noise = generator.standard_normal(block.values.shape, np.float32)
            prior_noise = generator.standard_normal(initial.shape, np.float32)
            target = tau * block.values + np.sqrt(tau) * target_noise
            prior_term = precision * prior.means[block.rows] + np.sqrt(precision) * prior_noise
            system = (fixed, tau * block.mask, target, precision, mean_square)
            sample = solve_rows(initial, *system, SOLVER_STEPS, prior_term)
            errors = block.values - np.matvec(fixed, sample)
            squared_errors[block.rows] = np.square(errors).sum(axis=1)
            return sample

        self.pool.run_half_step(self.sides[side], vectors, self.vectors[1 - side], sample_block)
        count = int(self.sides[side].counts.sum())
        self.noise_precision = float(_sample_precision(random, count, squared_errors.sum(), 1.0))
