"""hybrid: a blend of other algorithms with given weights (see sql/algorithms/blend/members.sql)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Self, override

from cfsql.algorithms import get_algorithm_class
from cfsql.algorithms.base import Algorithm, TrainingContext
from cfsql.algorithms.popular import Popular, build_popularity_signal
from cfsql.algorithms.signals import CONTEXTS, ModelRenderer, Score, Signal, build_tiered_union
from cfsql.algorithms.statistics import DatasetStatistics
from cfsql.db.templates import Materialized, ObjectNames, Sql
from cfsql.errors import CfsqlError, format_option
from cfsql.options import Option
lazy from cfsql.algorithms.blend import measure_scales
lazy from cfsql.algorithms.products import FeatureProducts

_QUERY_PATHS = {
    "predictions": "algorithms/blend/members.sql#predictions",
    "similar_items": "algorithms/blend/members.sql#similar",
    "similar_users": "algorithms/blend/members.sql#similar",
    "reasons": "algorithms/blend/members.sql#reasons",
}
_DEFAULT_BLEND = "als=0.8,content=0.2"
_DEFAULT_BLEND_WITHOUT_ITEMS = "als=0.8,item-knn=0.2"


@dataclass(frozen=True)
class Hybrid(Algorithm):
    """An option such as `factors` applies to every member that has it; `als.factors`, to one."""

    title: ClassVar[str] = "For hybrid"
    name: ClassVar[str] = "hybrid"

    blend: Annotated[
        str | None,
        Option(
            f"The algorithms to blend, and their weights. Default: {_DEFAULT_BLEND};"
            f" without --items, {_DEFAULT_BLEND_WITHOUT_ITEMS}."
        ),
    ] = None
    members: tuple[Algorithm, ...] = ()

    @classmethod
    @override
    def configure(cls, options: dict[str, Any]) -> Self:
        hybrid = cls.pop_from(options)
        shared_options = options | {"half_life": hybrid.half_life}
        # Which default applies is not known until the data is read.
        defaults = [_DEFAULT_BLEND, _DEFAULT_BLEND_WITHOUT_ITEMS]
        blends = defaults if hybrid.blend is None else [hybrid.blend]
        members = []
        for name in dict.fromkeys(name for blend in blends for name in _parse_blend(blend)):
            member_class = _PopularMember if name == Popular.name else get_algorithm_class(name)
            member_options = dict(shared_options)
            for option in member_class.get_fields():
                options.pop(option, None)
                if option != "half_life" and f"{name}.{option}" in options:
                    member_options[option] = options.pop(f"{name}.{option}")
            members.append(member_class.configure(member_options))
        return replace(hybrid, members=tuple(members))

    @property
    def _member_weights(self) -> list[float]:
        return list(_parse_blend(self.blend or "").values())

    @override
    def get_settings(self) -> dict[str, Any]:
        settings = super().get_settings()
        return settings | {
            f"{member.name}.{option}": value
            for member in self.members
            for option, value in member.get_settings().items()
            if option not in settings
        }

    @override
    def get_members(self) -> list[Algorithm]:
        return list(self.members)

    @override
    def fit(self, context: TrainingContext) -> Self:
        return self._fit_members(context, lambda member, scope: member.fit(scope))

    @override
    def update(self, context: TrainingContext, previous: ObjectNames) -> Self:
        return self._fit_members(context, lambda member, scope: member.update(scope, previous))

    @override
    def update_catalog(self, context: TrainingContext, previous: ObjectNames) -> Self:
        return self._fit_members(
            context, lambda member, scope: member.update_catalog(scope, previous)
        )

    def _fit_members(
        self, context: TrainingContext, fit: Callable[[Algorithm, TrainingContext], Algorithm]
    ) -> Self:
        has_items = context.statistics.has_item_attributes
        blend = self.blend or (_DEFAULT_BLEND if has_items else _DEFAULT_BLEND_WITHOUT_ITEMS)
        members, names = {member.name: member for member in self.members}, _parse_blend(blend)
        for name in members.keys() - names:
            if members[name] != members[name].configure({"half_life": self.half_life}):
                raise CfsqlError(
                    f"Options of {name} were given, but the blend {blend} does not include it.\n"
                    f"Name it in {format_option('blend')}."
                )
        fitted = []
        for name in names:
            with context.open_scope(members[name]) as scope:
                fitted.append(fit(members[name], scope))
        return replace(self, blend=blend, members=tuple(fitted))._fit_scales(context)

    def _fit_scales(self, context: TrainingContext) -> Self:
        renderer = self.create_renderer(context.object_names, context.statistics)
        features = FeatureProducts.from_all_items(context, self.build_signals(renderer))
        scales = measure_scales(context, renderer, features)
        return replace(self, learned={"scales": scales.tolist()})

    @override
    def get_sql_parameters(self, statistics: DatasetStatistics) -> dict[str, Any]:
        return super().get_sql_parameters(statistics) | {"member_weights": self._member_weights}

    @override
    def build_signals(self, renderer: ModelRenderer) -> list[Signal]:
        return [*member.build_signals(each) for member, each in self._bind_members(renderer)]

    @override
    def build_score(self, renderer: ModelRenderer) -> Score:
        weights = [self._member_weights] * len(CONTEXTS)
        scales = [self.learned["scales"]] * len(CONTEXTS) if self.learned else None
        return Score(self.build_signals(renderer), weights, scales)

    @override
    def build_queries(self, renderer: ModelRenderer) -> dict[str, Sql]:
        by_member = [member.build_queries(each) for member, each in self._bind_members(renderer)]
        renderer = renderer.with_parameters(context_weights=[self._member_weights] * len(CONTEXTS))
        return {
            name: renderer.render(path, tables={"cfsql_member_results": Materialized(results)})
            for name, path in _QUERY_PATHS.items()
            if (results := build_tiered_union(queries.get(name) for queries in by_member))
        }

    @override
    def build_macros(self, renderer: ModelRenderer) -> list[Sql]:
        return [*member.build_macros(each) for member, each in self._bind_members(renderer)]

    @override
    def estimate_score_cost(self) -> float:
        return sum(member.estimate_score_cost() + 6 for member in self.members)

    def _bind_members(self, renderer: ModelRenderer) -> list[tuple[Algorithm, ModelRenderer]]:
        """Return each member with its renderer for the same model."""
        return [
            (member, member.create_renderer(renderer.object_names, renderer.statistics))
            for member in self.members
        ]


@dataclass(frozen=True)
class _PopularMember(Popular):
    """`popular` with a signal. On its own it has none, and the fallback makes its lists."""

    @override
    def build_signals(self, renderer: ModelRenderer) -> list[Signal]:
        return [build_popularity_signal(renderer)]


def _parse_blend(blend: str) -> dict[str, float]:
    """Parse "als=7,content=3" as weights that sum to 1. A member of weight 0 is omitted."""
    entries = [entry.partition("=") for entry in blend.split(",")]
    try:
        weights = {name.strip(): float(text) if sign else 1.0 for name, sign, text in entries}
    except ValueError:
        weights = {}
    total = sum(weights.values())
    if len(weights) < len(entries) or min(weights.values()) < 0 or not 0 < total < math.inf:
        raise CfsqlError(
            f"{format_option('blend')} cannot be {blend!r}.\n"
            "Name each algorithm once, with a positive weight: als=0.7,content=0.3."
        )
    if nested_blends := sorted(weights.keys() & {Hybrid.name, "auto"}):
        raise CfsqlError(
            f"{format_option('blend')} cannot name {nested_blends[0]} itself. Name its parts:"
            " als=0.7,content=0.3."
        )
    return {name: weight / total for name, weight in weights.items() if weight}
