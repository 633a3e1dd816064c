"""Popularity, which is the baseline of other algorithms and every model's fallback.

Its half-lives are chosen from the data (see sql/algorithms/trend).
"""

import math
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import ClassVar, NamedTuple, Self, override

from cfsql.algorithms.base import Algorithm, TrainingContext
from cfsql.algorithms.signals import Feature, ModelRenderer, Signal, select_cells
from cfsql.db.templates import Sql, TableName, add_column_aliases, select_entities
from cfsql.holdout.search import round_significant_digits


@dataclass(frozen=True)
class Popular(Algorithm):
    """Stores no tables: every model has each item's popularity and bias."""

    name: ClassVar[str] = "popular"
    trains_in_sql: ClassVar[bool] = True
    runs_on_spark: ClassVar[bool] = True

    @override
    def fit(self, context: TrainingContext) -> Self:
        return self

    @override
    def build_queries(self, renderer: ModelRenderer) -> dict[str, Sql]:
        return {
            "similar_users": render_shared_like_similarity(renderer, "user"),
            "similar_items": render_shared_like_similarity(renderer, "item"),
            "predictions": renderer.render("algorithms/popular/scores.sql#predictions"),
        }


def build_popularity_signal(renderer: ModelRenderer) -> Signal:
    users = renderer.render("algorithms/popular/scores.sql#constant_user_vector")
    table = renderer.get_model_name("items")
    items = Sql(f"SELECT 0 AS key, item_idx, popularity AS weight FROM {table}")
    return Signal(features=[Feature("popular")], users=users, items=items)


def render_shared_like_similarity(renderer: ModelRenderer, entity_type: str) -> Sql:
    """Return a query for similar_users or similar_items that needs no table of an algorithm's."""
    tables = {
        "cfsql_cells": select_cells(renderer.get_model_name("ratings"), entity_type),
        "cfsql_subjects": select_entities(entity_type, renderer.get_model_name(f"{entity_type}s")),
    }
    return renderer.render("algorithms/popular/similar.sql", tables=tables)


_MAX_LAUNCH_DAYS = 1.0
_MAX_SCHEDULED_TIME = timedelta(days=2)  # a list may be used until the next night's update


def create_freshness(context: TrainingContext) -> TableName | None:
    """Create the table of the newly published items, if there are publication times."""
    if not context.item_times:
        return None
    period_days = context.statistics.period_days
    query = context.renderer.render(
        "algorithms/trend/freshness.sql",
        tables={"item_times": context.item_times},
        period_days=period_days,
        launch_days=min(_MAX_LAUNCH_DAYS, period_days / 10),
        latest_time=datetime.now(UTC).replace(tzinfo=None) + _MAX_SCHEDULED_TIME,
    )
    return context.workspace.create_table_as("freshness", query)


class _Windows(NamedTuple):
    """The latest periods, on each of which a list of best-sellers is tested."""

    days: float  # the length of each
    size: int  # their number


_DAILY_WINDOWS = _Windows(1.0, 10)  # more than a week, and few enough to follow a change
_MIN_TEST_PAIRS = 500  # with fewer, the choice would follow noise
_MIN_HALF_LIFE_COUNT = 11
_NO_DECAY = 1e9  # a half-life in days


def list_half_lives(period_days: float, divisor: int = 4, count: int = 5) -> list[float]:
    """Return no decay, then `period_days` divided by the first `count` powers of `divisor`."""
    powers = range(1, count + 1) if period_days else ()
    return [_NO_DECAY, *(round_significant_digits(period_days / divisor**k) for k in powers)]


def find_baseline_half_life(context: TrainingContext, *, for_next_day: bool = False) -> float:
    """Return the half-life of the baseline `recent-popular`, from a finished model's ratings."""
    ratings = context.object_names.get_internal_name("ratings")
    pairs = add_column_aliases(ratings, user_id="user_idx", item_id="item_idx")
    windows = _DAILY_WINDOWS if for_next_day else _Windows(context.statistics.period_days / 10, 2)
    return _backtest_half_lives(context, pairs, windows, "algorithms/trend/decay.sql#baseline")


def choose_popular_half_life(context: TrainingContext, pairs: str) -> float:
    """Return the half-life of the fallback, whose lists are used until the next daily update."""
    return _backtest_half_lives(
        context, pairs, _DAILY_WINDOWS, "algorithms/trend/decay.sql#fallback"
    )


def _backtest_half_lives(
    context: TrainingContext, pairs: str, windows: _Windows, decay_path: str
) -> float:
    """Return the half-life whose best-sellers best predict the latest `pairs`; 0 is no decay."""
    days = context.statistics.period_days
    if not days or context.statistics.rating_count < _MIN_TEST_PAIRS:
        return 0.0
    # However long the log is, the shortest half-life is under a tenth of a window.
    count = max(_MIN_HALF_LIFE_COUNT, math.ceil(math.log2(10 * days / windows.days)))
    half_lives = list_half_lives(days, divisor=2, count=count)
    backtest = context.engine.fetch_row(
        "algorithms/trend/half_life.sql",
        object_names=context.object_names,
        tables={"pairs": pairs},
        half_lives=half_lives,
        horizon_days=windows.days,
        window_count=windows.size,
        max_window_days=days / 2 / windows.size,
        decay=context.renderer.render(decay_path),
        explicit=context.statistics.is_explicit,
    )
    if (backtest["pairs"] or 0) < _MIN_TEST_PAIRS:
        return 0.0
    gain_by_half_life = dict(zip(backtest["half_lives"], backtest["gains"], strict=True))
    # Each gain is smoothed with the adjacent ones, so that one outlier does not decide.
    gains = [gain_by_half_life.get(half_life, 0) for half_life in half_lives]
    padded = [gains[0], *gains, gains[-1]]
    smoothed = [padded[i] + 2 * padded[i + 1] + padded[i + 2] for i in range(len(gains))]
    # Without a trend, noise puts some half-life ahead of no decay, by up to about 1 / √pairs.
    noise, best_gain = backtest["pairs"] ** -0.5, max(smoothed)
    if best_gain <= smoothed[0] * (1 + 2 * noise):
        return 0.0
    # Of those that are as good as the best, the longest stays valid for the most days.
    longest_first = zip(half_lives, smoothed, strict=True)
    return next(each for each, gain in longest_first if gain >= best_gain * (1 - noise / 2))
