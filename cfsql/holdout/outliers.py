"""Finds the few users who would otherwise decide a statistic of the whole log."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

from cfsql.db.workspace import Engine

# If more users than this deviate in the same way, the log itself has changed.
MAX_OUTLIER_USERS = 10
# A smaller fraction of the rows cannot change a result by more than sampling noise does.
MIN_DOMINANT_FRACTION = 0.05
# In real logs, consecutive row counts of the most active users seldom differ by this factor.
DOMINANCE_FACTOR = 3
_USERS_PER_OUTLIER = 200  # so at most 0.5% of a large log's users are ignored
# The number of users whose times estimate the normal gap, for each outlier.
_REFERENCE_USER_COUNT = 20
# If times are a Poisson process, about one gap in 3,000 is this multiple of the estimated mean.
_GAP_FACTOR = 10
# A log with fewer distinct times has no normal gap, so all of its users count.
_MIN_TIME_COUNT = 10
# The shortest gap that is cut from the start, as a fraction of the period. A log's first users
# often arrive slowly, and its start determines only the period's length.
_MIN_START_GAP_FRACTION = 0.1
_EPOCH = datetime(1970, 1, 1)


def count_dominant_users(row_counts: Sequence[int], total_row_count: int) -> int:
    """Return how many of the most active users have far more rows than the next one.

    `row_counts` has the 2 * MAX_OUTLIER_USERS largest counts per user, in descending order.
    Dominant users are never a majority.
    """
    return max(
        (
            rank
            for rank, (count, next_count) in enumerate(pairwise(row_counts), start=1)
            if 2 * rank <= len(row_counts)
            and count > max(MIN_DOMINANT_FRACTION * total_row_count, DOMINANCE_FACTOR * next_count)
        ),
        default=0,
    )


def compute_max_time_outliers(user_count: int) -> int:
    """Return how many of `user_count` users may be ignored at either end of a log's period."""
    return min(max(user_count // _USERS_PER_OUTLIER, 1), MAX_OUTLIER_USERS)


@dataclass(frozen=True)
class _UserPeriod:
    """One user's first and last time, in seconds along the direction that is searched."""

    end: float
    start: float
    time_count: int
    end_text: str


def find_period(engine: Engine, pairs: str) -> tuple[str, str]:
    """Return the first and last time in the table `pairs`, ignoring users with outlying times.

    At least one pair must have a time.
    """
    limit = MAX_OUTLIER_USERS * (_REFERENCE_USER_COUNT + 1)
    result = engine.fetch_row("holdout/user_periods.sql", tables={"pairs": pairs}, limit=limit)
    forward, backward = [], []
    for first_text, last_text, time_count in result["periods"]:
        first, last = (
            (datetime.fromisoformat(text) - _EPOCH).total_seconds()
            for text in (first_text, last_text)
        )
        forward.append(_UserPeriod(last, first, int(time_count), last_text))
        backward.append(_UserPeriod(-first, -last, int(time_count), first_text))
    end = _find_end(forward, result["user_count"])
    start = _find_end(backward, result["user_count"])
    min_gap = _MIN_START_GAP_FRACTION * (end.end + start.end)
    return _find_end(backward, result["user_count"], min_gap).end_text, end.end_text


def _find_end(periods: list[_UserPeriod], user_count: int, min_gap: float = 0) -> _UserPeriod:
    """Return the last period that no abnormal gap above `min_gap` separates from the rest."""
    periods = sorted(periods, key=lambda period: period.end, reverse=True)
    for outlier_count in range(compute_max_time_outliers(user_count), 0, -1):
        others = periods[outlier_count : outlier_count * (_REFERENCE_USER_COUNT + 1)]
        if len(others) < 2 or sum(other.time_count for other in others) < _MIN_TIME_COUNT:
            continue
        if periods[outlier_count - 1].end - others[0].end > max(_compute_max_gap(others), min_gap):
            return others[0]
    return periods[0]


def _compute_max_gap(periods: list[_UserPeriod]) -> float:
    """Return the longest normal gap after `periods`, which are in descending order of `end`."""
    mean_gap = (periods[0].end - periods[-1].end) / _REFERENCE_USER_COUNT
    if len(periods) < _REFERENCE_USER_COUNT:  # the whole log: all of its times give the rate
        duration = periods[0].end - min(period.start for period in periods)
        mean_gap = max(mean_gap, duration / sum(period.time_count for period in periods))
    return _GAP_FACTOR * mean_gap
