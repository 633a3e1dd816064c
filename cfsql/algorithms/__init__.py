"""The registry of algorithms. Each is imported only when it is used."""

from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

from cfsql.algorithms.base import Algorithm
from cfsql.errors import CfsqlError, format_suggestion

ALGORITHMS = {
    "auto": "cfsql.algorithms.auto:Auto",
    "als": "cfsql.algorithms.als:Als",
    "bpmf": "cfsql.algorithms.als:Bpmf",
    "user-knn": "cfsql.algorithms.knn:UserKnn",
    "item-knn": "cfsql.algorithms.knn:ItemKnn",
    "ease": "cfsql.algorithms.ease:Ease",
    "sequence": "cfsql.algorithms.sequence:Sequence",
    "popular": "cfsql.algorithms.popular:Popular",
    "content": "cfsql.algorithms.content:Content",
    "hybrid": "cfsql.algorithms.hybrid:Hybrid",
}


def get_algorithm_class(name: str) -> type[Algorithm]:
    if name not in ALGORITHMS:
        raise CfsqlError(
            f"There is no algorithm {name!r}. {format_suggestion(str(name), ALGORITHMS)}"
        )
    return resolve_name(ALGORITHMS[name])


def restore_algorithm(name: str, settings: dict[str, Any], learned: Any = None) -> Algorithm:
    """Return the fitted algorithm that a model's manifest describes."""
    return replace(get_algorithm_class(name).configure(dict(settings)), learned=learned or {})
