"""Chooses the options that the user did not set, on a holdout of the training ratings.

Heuristics give the initial values. Then each option in turn is changed while the holdout score
improves. Trials are warm-started, so the whole search costs a few fits.
"""

from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np

from cfsql.algorithms.base import TrainingContext
from cfsql.algorithms.factors.alternation import (
    Sides,
    SolverPool,
    Vectors,
    build_schedule,
    build_sides,
    initialize_vectors,
    run_half_steps,
)
from cfsql.algorithms.factors.objectives import (
    USERS,
    MatrixSize,
    RankingHyperparameters,
    RatingObjective,
)
from cfsql.algorithms.factors.solver import Floats, Indexes
from cfsql.algorithms.factors.top_k import Cells, Mapper, build_inverse_index, select_top_unseen
from cfsql.algorithms.factors.transfer import (
    CooMatrix,
    estimate_memory_bytes,
    read_item_positions,
    read_strengths,
    read_z_scores,
    render_positions,
)
from cfsql.db.arrow import build_arrow_table
from cfsql.db.templates import ENTITY_TYPES, Sql, TableName, add_column_aliases
from cfsql.db.workspace import Workspace
from cfsql.holdout import Splitter, choose_holdout
from cfsql.holdout.metrics import compute_mean_ndcg, find_relevance_threshold, render_relevant_pairs
from cfsql.holdout.search import CoordinateSearch, round_significant_digits

_MIN_HOLDOUT_SIZE = 500  # with fewer ratings, a search would follow noise
_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 1_000_000, 8_000_000  # ratings; between them, a tenth
_NDCG_DEPTH = 20
_COLD_SCHEDULE, _WIDENED_SCHEDULE = build_schedule(6), build_schedule(3)
_WARM_SCHEDULE = _WIDENED_SCHEDULE[2:]


@dataclass(frozen=True)
class SearchHoldout:
    """The ratings of a sample of the users, split into a training part and a held-out part."""

    context: TrainingContext  # whose `user_count` is that of the sample
    ratings: TableName  # with a flag `held_out`
    relevant_items: TableName  # user_key and item_key, for the validation users

    @property
    def training_ratings(self) -> Sql:
        return Sql(f"FROM {self.ratings} WHERE NOT held_out")

    def has_enough_relevant_items(self) -> bool:
        return self.context.workspace.count_rows(self.relevant_items) >= _MIN_HOLDOUT_SIZE


def create_position_tables(workspace: Workspace) -> dict[str, TableName]:
    """Create user_positions and item_positions, and return them as the `tables` of a query."""
    return {
        f"{each}_positions": workspace.create_table_as(f"{each}_positions", render_positions(each))
        for each in ENTITY_TYPES
    }


def create_holdout(context: TrainingContext, *, by_time: bool) -> SearchHoldout:
    """Sample users, and hold out their latest ratings if `by_time`, or else random ones."""
    workspace, statistics = context.workspace, context.statistics
    sample_size = min(max(statistics.rating_count / 10, _MIN_SAMPLE_SIZE), _MAX_SAMPLE_SIZE)
    fraction = min(sample_size / statistics.rating_count, 1.0)
    positions = create_position_tables(workspace)
    users = workspace.create_table(
        "sampled_users",
        "algorithms/factors/search/sample.sql#users",
        tables=positions,
        fraction=fraction,
        seed=workspace.seed,
    )
    sample = workspace.create_view(
        "sampled_ratings",
        "algorithms/factors/search/sample.sql#ratings",
        tables={**positions, "sampled_users": users},
    )
    # Scoring a user's list costs about as much as solving for item_count / 150 ratings.
    list_count = np.clip(
        150 * fraction * statistics.rating_count / statistics.item_count, 1000, 5000
    )
    user_fraction = float(list_count) * (2 if by_time else 1) / statistics.user_count

    holdout = choose_holdout(
        Splitter(workspace, sample, "user_position", "item_position", "first_at"),
        "time" if by_time else "random",
        user_filter=f"user_random_key < {user_fraction}",
    )
    folds = holdout.create_table("folds")
    ratings = workspace.create_table(
        "trial_ratings",
        "algorithms/factors/search/holdout.sql#ratings",
        tables={"folds": folds},
        cutoff=holdout.cutoff,
        user_fraction=user_fraction,
    )
    workspace.drop_tables(folds)
    threshold = find_relevance_threshold(workspace, ratings) if statistics.is_explicit else None
    test_pairs = add_column_aliases(
        f"{ratings} WHERE held_out AND is_validation_user", user_id="user_idx", item_id="item_idx"
    )
    relevant = render_relevant_pairs(test_pairs, threshold)
    relevant_items = workspace.create_table_as(
        "relevant_items", f"SELECT user_idx AS user_key, item_idx AS item_key FROM ({relevant})"
    )
    sample_statistics = replace(statistics, user_count=workspace.count_rows(users))
    return SearchHoldout(replace(context, statistics=sample_statistics), ratings, relevant_items)


@dataclass(frozen=True)
class ValidationUsers:
    """The users with a relevant held-out item, and the candidate items of their lists."""

    holdout: SearchHoldout
    users: Indexes
    items: Indexes
    seen: Cells  # positions in `users` and in `items`

    @classmethod
    def read(cls, holdout: SearchHoldout, items: Indexes) -> Self:
        context = holdout.context
        relevant = context.workspace.con.table(holdout.relevant_items).fetchnumpy()
        users = np.unique(relevant["user_key"])
        tables = {"trial_ratings": holdout.ratings, "relevant_items": holdout.relevant_items}
        path = "algorithms/factors/search/holdout.sql#histories"
        seen = CooMatrix.read(context, path, tables=tables).select_items(items)
        rows = build_inverse_index(users, context.statistics.user_count)[seen.users]
        return cls(holdout, users, items, (rows, seen.items))

    def compute_ndcg(self, mapper: Mapper, user_vectors: Floats, item_vectors: Floats) -> float:
        """Return the nDCG of lists ranked by inner product, from vectors of `users` and `items`."""
        depth, workspace = min(_NDCG_DEPTH, len(item_vectors)), self.holdout.context.workspace
        top_rows, _ = select_top_unseen(mapper, user_vectors, item_vectors, self.seen, depth)
        lists = build_arrow_table(
            user_key=np.repeat(self.users, depth),
            item_key=self.items[top_rows.ravel()],
            rank=np.tile(np.arange(1, depth + 1), len(user_vectors)),
        )
        workspace.con.register("trial_lists", lists)
        return compute_mean_ndcg(workspace, "trial_lists", self.holdout.relevant_items, _NDCG_DEPTH)


def search_ranking(
    context: TrainingContext,
    pool: SolverPool,
    initial: RankingHyperparameters,
    fixed_options: set[str],
    half_life: float | None,
) -> RankingHyperparameters:
    """Improve the holdout nDCG of `initial`, by changing the options not in `fixed_options`."""
    statistics = context.statistics
    by_time = not statistics.is_explicit and statistics.period_days > 0
    holdout = create_holdout(context, by_time=by_time)
    if by_time and not holdout.has_enough_relevant_items():
        by_time, holdout = False, create_holdout(context, by_time=False)
    if not holdout.has_enough_relevant_items():
        return initial
    validation = ValidationUsers.read(holdout, np.arange(statistics.item_count, dtype=np.int32))
    item_positions = read_item_positions(context)

    @lru_cache(maxsize=2)
    def read_sides(damping: float, recency: float) -> Sides:
        ratings = holdout.training_ratings
        strengths = read_strengths(holdout.context, damping, recency, half_life, ratings)
        return build_sides(pool, strengths, initial.factors)

    def run_trial(options: dict[str, Any], best: Vectors | None) -> tuple[Vectors, float]:
        candidate = RankingHyperparameters(**options)
        sides = read_sides(candidate.damping, candidate.recency)
        objective = candidate.build_objective(MatrixSize.from_sides(sides))
        vectors = initialize_vectors(objective, sides, item_positions, context.workspace.seed, best)
        schedule = _COLD_SCHEDULE
        if best is not None:
            is_widened = best[USERS].shape[1] < candidate.factors
            schedule = _WIDENED_SCHEDULE if is_widened else _WARM_SCHEDULE
        users, items = run_half_steps(pool, objective, sides, vectors, schedule)
        if np.vdot(items, items) < objective.regularization / 2:
            return vectors, 0.0  # a longer fit would shrink these vectors to zero
        return vectors, validation.compute_ndcg(pool.map, users[validation.users], items[:-1])

    search = CoordinateSearch(run_trial, asdict(initial))
    if by_time and "recency" not in fixed_options and not half_life:
        days = [round_significant_digits(statistics.period_days / 2**k) for k in range(1, 6)]
        search.search_values("recency", days, margin=0.003)
    search.search_multiples("penalty_multiplier", 1.5, margin=0.003, max_steps=5)
    # A holdout by time differs at each retraining, so wide margins keep damping and factors stable.
    if "damping" not in fixed_options and statistics.is_graded:
        damping = 0.0 if statistics.is_explicit else 1.0
        search.search_values("damping", [damping], margin=0.1 if by_time else 0.01)
    if "factors" not in fixed_options:
        larger = _list_larger_factors(context, initial.factors)
        search.search_values("factors", larger, margin=0.05 if by_time else 0.02)
    if "alpha" not in fixed_options:
        search.search_multiples("alpha", 2.5, margin=0.01, max_steps=2)
        search.options["alpha"] = round_significant_digits(search.options["alpha"])
    return RankingHyperparameters(**search.options)


def _list_larger_factors(context: TrainingContext, initial: int) -> list[int]:
    """Return the multiples of `initial` that fit in seconds per million ratings, and serve fast."""
    statistics = context.statistics
    return [
        factors
        for factors in (initial * 2, initial * 4, initial * 8)
        if factors * statistics.rating_count <= 1.5e9
        and factors * statistics.item_count <= 1.5e7
        and factors**2 * (statistics.user_count + statistics.item_count) <= 1e10
        and estimate_memory_bytes(context, 2 * factors) <= context.workspace.memory_bytes
    ]


def search_rating(
    context: TrainingContext, pool: SolverPool, initial: RatingObjective
) -> RatingObjective:
    """Improve the holdout RMSE of `initial`, by changing its regularization."""
    holdout = create_holdout(context, by_time=False)
    training = read_z_scores(holdout.context, holdout.training_ratings)
    test = read_z_scores(holdout.context, f"FROM {holdout.ratings} WHERE held_out")
    if len(test.values) < _MIN_HOLDOUT_SIZE:
        return initial
    sides, item_positions = build_sides(pool, training, initial.width), read_item_positions(context)

    def run_trial(options: dict[str, Any], best: Vectors | None) -> tuple[Vectors, float]:
        objective = RatingObjective(**options)
        vectors = initialize_vectors(objective, sides, item_positions, context.workspace.seed, best)
        schedule = _COLD_SCHEDULE if best is None else _WARM_SCHEDULE
        users, items = run_half_steps(pool, objective, sides, vectors, schedule)
        errors = np.vecdot(users[test.users], items[test.items]) - test.values
        return vectors, -float(np.sqrt(np.mean(np.square(errors))))

    search = CoordinateSearch(run_trial, asdict(initial))
    search.search_multiples("regularization", 1.6, margin=0.003, max_steps=5)
    regularization = round_significant_digits(search.options["regularization"])
    return RatingObjective(initial.factors, regularization)
