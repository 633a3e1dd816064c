"""Fills in the defaults of a `Knn`'s options, and rejects combinations that cannot work."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from cfsql.algorithms.statistics import DatasetStatistics
from cfsql.errors import CfsqlError, format_option

if TYPE_CHECKING:
    from cfsql.algorithms.knn import Knn

UNLIMITED = 2**31 - 1
DEFAULT_NEIGHBOR_COUNT = 60

_TEXTBOOK_OPTIONS: dict[str, Any] = {
    "similarity": "pearson",
    "center": "mean",
    "neighborhood": "all",
    "shrinkage": 0,
    "min_overlap": 1,
}
_NEIGHBORHOOD_DEFAULTS: dict[str, dict[str, Any]] = {
    "top": {"neighbors": DEFAULT_NEIGHBOR_COUNT, "threshold": 0},
    "random": {"neighbors": DEFAULT_NEIGHBOR_COUNT, "threshold": 0},
    "threshold": {"threshold": 0.1},
    "cluster": {"clusters": 8, "threshold": 0},
    "all": {},
}
# The neighborhoods that accept each option. If `neighborhood` is not set, the first of these
# options that is set selects its first neighborhood.
_NEIGHBORHOODS_BY_OPTION = {
    "clusters": ("cluster",),
    "neighbors": ("top", "random", "cluster"),
    "threshold": ("threshold", "top", "random", "cluster"),
}


def resolve_options[T: Knn](knn: T, statistics: DatasetStatistics) -> T:
    """Return `knn` with its defaults filled in. Raise CfsqlError if its options conflict."""
    settings = knn.get_settings()
    implied = [names[0] for option, names in _NEIGHBORHOODS_BY_OPTION.items() if option in settings]
    if implied:
        settings = {"neighborhood": implied[0]} | settings
    if knn.preset:
        settings = _TEXTBOOK_OPTIONS | settings
    resolved = replace(knn, **_build_defaults(settings, statistics) | settings)
    _validate_neighborhood(resolved)
    _validate_similarity(resolved, statistics)
    if resolved != knn:  # a model's stored options skip this, so that `forget` cannot fail
        _validate_values_vary(resolved, statistics)
    return resolved


def _build_defaults(settings: dict[str, Any], statistics: DatasetStatistics) -> dict[str, Any]:
    # An explicit `similarity` selects the classic method: that similarity for lists too, no pull.
    is_classic, is_explicit = "similarity" in settings, statistics.is_explicit
    configures_cosine = not is_explicit and ("center" in settings or "impute" in settings)
    return {
        "similarity": "cosine",
        "center": "baseline" if is_explicit else "none",
        "impute": "zero",
        "neighborhood": "top",
        "shrinkage": 10,
        "min_overlap": 2,
        "pull": (0 if is_classic else 0.15) if is_explicit else None,
        "lists_from": "similarity" if is_classic or configures_cosine else "likes",
        **_NEIGHBORHOOD_DEFAULTS[settings.get("neighborhood", "top")],
    }


def _validate_neighborhood(knn: Knn) -> None:
    for option in ("neighbors", "threshold", "clusters"):
        neighborhoods = _NEIGHBORHOODS_BY_OPTION[option]
        if getattr(knn, option) is not None and knn.neighborhood not in neighborhoods:
            raise CfsqlError(
                f"{format_option(option)} cannot be used with"
                f" {format_option('neighborhood', knn.neighborhood)}.\n"
                f"Omit it, or specify {format_option('neighborhood', neighborhoods[0])}."
            )
    if knn.candidates and knn.neighbors and knn.candidates < knn.neighbors:
        raise CfsqlError(
            f"{format_option('candidates', knn.candidates)} is too few for {knn.neighbors}"
            f" neighbors.\nRaise it, or lower {format_option('neighbors')}."
        )


def _validate_similarity(knn: Knn, statistics: DatasetStatistics) -> None:
    if knn.impute != "zero" and knn.similarity != "cosine":
        raise CfsqlError(
            f"{format_option('impute', knn.impute)} cannot be used with"
            f" {format_option('similarity', knn.similarity)}, which reads only shared ratings.\n"
            f"Omit it, or specify {format_option('similarity', 'cosine')}."
        )
    is_binary = statistics.feedback == "binary"
    needs_ratings = {
        "similarity": is_binary and knn.similarity == "pearson",
        "center": knn.center == "baseline" or (is_binary and knn.center == "mean"),
        "impute": is_binary and knn.impute != "zero",
        "pull": knn.pull is not None,
    }
    option = next(filter(needs_ratings.get, needs_ratings), None)
    if option and not statistics.is_explicit:
        raise CfsqlError(
            f"{format_option(option, getattr(knn, option))} needs ratings, and this is"
            f" {statistics.feedback} feedback.\n"
            f"Omit it, or specify {format_option('feedback', 'explicit')} if the values are"
            " ratings."
        )


def _validate_values_vary(knn: Knn, statistics: DatasetStatistics) -> None:
    if statistics.is_graded or knn.lists_from != "similarity":
        return
    if knn.similarity == "pearson":
        measure = "Pearson's correlation"
    elif knn.similarity == "cosine" and knn.center != "none":
        measure = f"Cosine with {format_option('center', knn.center)}"
    else:
        return
    raise CfsqlError(
        f"{measure} is undefined here, as every value is {statistics.highest_rating:g}.\n"
        f"Omit {format_option('similarity')}, {format_option('center')} and"
        f" {format_option('preset')}, or specify {format_option('similarity', 'jaccard')}."
    )
