"""Decides from a histogram whether values are ratings or counts, and which are off the scale.

A histogram maps round(value × BINS_PER_UNIT) to a row count.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate, pairwise
from math import inf, sqrt

from cfsql.sources.columns.mapping import ColumnMapping
from cfsql.sources.columns.names import is_rating_name, is_weight_name
from cfsql.sources.columns.profile import NEARLY_ALL
from cfsql.sources.options import Feedback

_MAX_STARS = 5
MAX_POINTS = 10  # of scales such as 1 to 10 and -10 to 10
_MAX_PERCENTAGE = 100
_SCALE_MAXIMA = (1, _MAX_STARS, MAX_POINTS, _MAX_PERCENTAGE)
BINS_PER_UNIT = 100
HISTOGRAM_LIMIT = _MAX_PERCENTAGE + 1  # values of greater magnitude are clamped to this
SMALL_SOURCE_ROWS = 100  # up to this many rows, the shape of a distribution is no evidence
_MIN_DROP_RATIO = 20  # of row counts at the end of a scale; counts decrease more gradually
_MIN_CODE_ROWS = 5  # in a small source, for a value to be a code for "unrated"


def has_event_quantities(mapping: ColumnMapping, rating_count: int, row_count: int) -> bool:
    """Return True if the rating column has the quantity of each event, where a blank means 1."""
    if not {"event", "rating"} <= set(mapping.roles):
        return False
    if mapping.options.feedback:
        return mapping.options.feedback != "explicit"
    return not is_rating_name(mapping.rating_header) or rating_count < NEARLY_ALL * row_count


def classify_feedback(histogram: Counter[int], name: str) -> Feedback:
    """Return "explicit" if the values of the column `name` are ratings, or "implicit" if counts.

    Ratings use the top of their scale. Counts have a long tail: 90% are in the lower half of the
    range. The range omits 0.1% of the values at each end, so that a typo does not decide.
    """
    if not histogram:
        return "explicit"
    quantiles = _compute_quantiles(histogram, 0.001, 0.9, 0.999)
    low, upper_decile, high = (index / BINS_PER_UNIT for index in quantiles)
    has_rating_name, maximum = is_rating_name(name), max(histogram) / BINS_PER_UNIT
    if max(-low, high) > _MAX_PERCENTAGE:
        return "implicit"
    if min(histogram) <= 0 and set(histogram) <= {-BINS_PER_UNIT, 0, BINS_PER_UNIT}:
        return "explicit"  # likes and dislikes
    if _has_event_weights(histogram, name):
        return "implicit"
    if histogram.total() <= SMALL_SOURCE_ROWS:
        return "implicit" if low == high == 1 and not has_rating_name else "explicit"
    has_known_scale = maximum <= _MAX_STARS or high == maximum == MAX_POINTS
    if has_rating_name and has_known_scale and 2 * BINS_PER_UNIT in histogram and low < high:
        return "explicit"  # even if most ratings are low
    return "explicit" if upper_decile - low > (high - low) / 2 else "implicit"


def _compute_quantiles(histogram: Counter[int], *fractions: float) -> list[int]:
    bins = sorted(histogram)
    cumulative = list(accumulate(histogram[index] for index in bins))
    return [bins[bisect_left(cumulative, fraction * cumulative[-1])] for fraction in fractions]


def _has_event_weights(histogram: Counter[int], name: str) -> bool:
    """Return True for values such as 1 for a view and 5 for a purchase.

    Such weights have gaps between them, or the lowest is the most frequent.
    """
    bins, row_count = sorted(histogram), histogram.total()
    if bins[0] <= 0:
        return False
    gaps = {high - low for low, high in pairwise(bins)}
    has_gaps = bool(gaps) and (len(gaps) > 1 or min(gaps) > bins[0]) and len(bins) <= _MAX_STARS
    lowest_count = histogram[bins[0]]
    if is_weight_name(name):
        return has_gaps or lowest_count == max(histogram.values()) or row_count <= SMALL_SOURCE_ROWS
    if is_rating_name(name) and (len(bins) < 3 or 2 * BINS_PER_UNIT in histogram):
        return False  # ratings that are mostly low
    return has_gaps and row_count > SMALL_SOURCE_ROWS and 2 * lowest_count > row_count


def find_off_scale_value(
    histogram: Counter[int], name: str, is_later_batch: bool
) -> tuple[float, float, float] | None:
    """Return a value that is off the scale of the others, and that scale's minimum and maximum.

    A 45 among stars, or a 99 for "unrated", would stretch the scale until all else is a dislike.
    """
    outliers = _find_outlier_bins(histogram) if histogram.total() > SMALL_SOURCE_ROWS else ()
    # A later batch may hold counts, whatever its column's name.
    candidates = [(bins, "" if is_later_batch else name) for bins in outliers]
    candidates += [([index], "") for index in _find_unrated_codes(histogram, is_later_batch)]
    for bins, assumed_name in candidates:
        rest = Counter({index: count for index, count in histogram.items() if index not in bins})
        if bins and len(rest) > 1 and classify_feedback(rest, assumed_name) == "explicit":
            return bins[0] / BINS_PER_UNIT, min(rest) / BINS_PER_UNIT, max(rest) / BINS_PER_UNIT
    return None


def compute_rating_bounds(low: float, high: float, rating_count: int) -> tuple[float, float]:
    """Return the range of valid new ratings, after `rating_count` ratings from `low` to `high`."""
    if rating_count > SMALL_SOURCE_ROWS and low < high and high in _SCALE_MAXIMA:
        scale_minimum = -high if low < 0 else 0.5 if low and high == _MAX_STARS else 0
        return min(low, scale_minimum), high
    margin = max(high - low, abs(low), abs(high), _MAX_STARS)
    return low - margin, high + margin


def _find_outlier_bins(histogram: Counter[int]) -> Iterator[list[int]]:
    """Yield groups of bins, possibly empty: those after a wide gap, or past the end of a scale."""
    bins, five_stars = sorted(histogram), _MAX_STARS * BINS_PER_UNIT
    low, high = _compute_quantiles(histogram, 0.05, 0.95)
    first, last = bins.index(low), bins.index(high)
    max_gap = max(high - low, abs(low), abs(high), five_stars)
    while last + 1 < len(bins) and bins[last + 1] - bins[last] <= max_gap:
        last += 1
    while first > 0 and bins[first] - bins[first - 1] <= max_gap:
        first -= 1
    yield bins[last + 1 :] + bins[:first]
    for top in (maximum * BINS_PER_UNIT for maximum in _SCALE_MAXIMA):
        higher_bins = [index for index in bins if index > top]
        higher_count = sum(histogram[index] for index in higher_bins)
        # Only a steep drop or a gap marks the end of a scale.
        has_drop = histogram[top] >= _MIN_DROP_RATIO * higher_count
        is_scale_end = has_drop or min(higher_bins) - top > 2 * BINS_PER_UNIT
        if top in histogram and is_scale_end and 100 * higher_count <= histogram.total():
            yield higher_bins
    is_zero_to_five = bins[:2] == [0, BINS_PER_UNIT] and bins[-1] == five_stars
    if is_zero_to_five and _MIN_DROP_RATIO * histogram[0] <= histogram[BINS_PER_UNIT]:
        yield [0]


def _find_unrated_codes(histogram: Counter[int], is_later_batch: bool) -> Iterator[int]:
    """Yield the lowest or highest bin if it is a code such as -1, 0 or 99, however frequent."""
    if len(histogram) < 4:
        return
    lowest, second, *_, second_highest, highest = sorted(histogram)
    min_row_count = 0 if histogram.total() > SMALL_SOURCE_ROWS else _MIN_CODE_ROWS
    min_span = 4 * BINS_PER_UNIT
    if lowest < 0 <= second and highest >= min_span and histogram[lowest] >= min_row_count:
        yield lowest
    elif lowest == 0 and highest >= min_span and not is_later_batch:
        # A real 0 is about as rare as the ratings just above it, within three standard deviations.
        limit, zero_count = max(second, BINS_PER_UNIT, highest / 10), histogram[0]
        low_count = sum(count for index, count in histogram.items() if 0 < index <= limit)
        if zero_count - low_count > max(low_count, 3 * sqrt(zero_count + low_count)):
            yield 0
    tops = (_MAX_STARS * BINS_PER_UNIT, MAX_POINTS * BINS_PER_UNIT)
    top = next((top for top in tops if second_highest <= top), inf)
    is_code = set(str(round(highest / BINS_PER_UNIT))) == {"9"} or highest > 2 * top
    if is_code and highest - top >= min_span and histogram[highest] >= min_row_count:
        yield highest
