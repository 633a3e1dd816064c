"""The interface of an algorithm, and the context in which it trains."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated, Any, ClassVar, NamedTuple, Protocol, Self, runtime_checkable

import duckdb
lazy import numpy as np

from cfsql.algorithms.signals import ModelRenderer, Score, Signal
from cfsql.algorithms.statistics import DatasetStatistics
from cfsql.db.connection import Relation
from cfsql.db.templates import ObjectNames, Sql, SqlRenderer, TableName
from cfsql.db.workspace import Engine, Workspace
from cfsql.holdout.search import SearchSpace
from cfsql.options import Option, Options

Damping = Annotated[
    float | None,
    Option("From 0, weights as they are, to 1, all alike. Default: from the data.", 0, 1),
]
Regularization = Annotated[
    float | None, Option("The penalty on large weights. Default: from the data.", 1e-6)
]


# Centered unit vectors, with zeros for a missing one. Half precision suffices for their cosines.
type Embeddings = np.ndarray[tuple[int, int], np.dtype[np.float16]]


class Profiles(NamedTuple):
    """The attributes of the users or the items, as numbers."""

    table: TableName  # of sql/algorithms/content/profiles.sql
    embeddings: list[Embeddings]  # for each embedding column, with a row for each index


def _raise_without_attributes() -> Profiles:
    raise AssertionError("This context has no item attributes.")


@dataclass(frozen=True)
class TrainingContext:
    """The indexed training data, and the model that is being written.

    `engine` has these tables, with IDs replaced by indexes (in ID order, until an update):
        ratings(user_idx, item_idx, rating, weight, events, first_at, last_at, seen), in index order
        users(user_idx, user_id, ratings, bias, is_public)
        items(item_idx, item_id, ratings, bias, popularity)
        rejected(user_idx, item_idx), the pairs that were disliked or returned
        user_attributes(user_idx, user_id, ...) and item_attributes(item_idx, item_id, ...)
    It also has the view included_interactions, with a row for each event and its original IDs.
    `weight` is the strength of the preference: 0 for a dislike, about 1 for a like.
    The baseline rating is mean_rating + users.bias + items.bias.
    """

    engine: Engine
    object_names: ObjectNames
    statistics: DatasetStatistics
    owner: str = ""  # the name of the algorithm that `algorithm.x` refers to
    # Opens the context of other interactions, whose IDs are integers, in a separate workspace.
    open_subset: Callable[[Relation], AbstractContextManager[TrainingContext]] | None = None
    # Builds them on the first call. Only if `statistics.has_item_attributes`.
    load_item_profiles: Callable[[], Profiles] = _raise_without_attributes
    item_times: TableName | None = None  # item_idx and published_at, if events have times too

    @property
    def workspace(self) -> Workspace:
        """This machine's DuckDB. An algorithm that `runs_on_spark` finds its tables in `engine`."""
        return self.engine.driver

    @property
    def renderer(self) -> SqlRenderer:
        """Resolves `model.x` and `algorithm.x`, with the fields of `statistics` as parameters."""
        return SqlRenderer(self.object_names, self.owner, self.statistics.to_sql_parameters())

    def persist_table(self, name: str, path: str, /, **parameters: Any) -> TableName:
        """Store a query's rows in the model. Training reads `name`; serving, `algorithm.name`."""
        return self.persist_query(name, self.renderer.render(path, **parameters))

    def persist_query(self, name: str, query: str) -> TableName:
        """Do as `persist_table`, for a query that is already rendered."""
        stored_name = self.object_names.get_internal_name(name, self.owner)
        return self.engine.persist_table(name, stored_name, query)

    def persist_links(self, name: str, links: Sql) -> TableName:
        """Store the query `links` as the sparse item side of a signal, sorted by key."""
        return self.persist_table(name, "serving/scores/sparse.sql#sorted_links", links=links)

    def persist_rows(self, name: str, path: str, /, **parameters: Any) -> TableName:
        """Append a query's rows to a table that `persist_table` created."""
        stored_name = self.object_names.get_internal_name(name, self.owner)
        self.engine.persist_rows(stored_name, self.renderer.render(path, **parameters))
        return TableName(name)

    def reuse_tables(self, previous: ObjectNames) -> None:
        """Persist a copy of each of the owner's tables in `previous`."""
        tables = self.workspace.fetch_rows(
            "algorithms/stored_tables.sql",
            database=previous.model_name,
            build_tag=previous.build_tag,
            owner=self.owner,
        )
        for table in tables:
            self.reuse_table(previous, table["name"])

    def reuse_table(self, previous: ObjectNames, name: str) -> TableName:
        """Persist a copy of the owner's table `name` in `previous`, an attached database."""
        return self.persist_query(name, f"FROM {previous.get_internal_name(name, self.owner)}")

    @contextmanager
    def open_scope(self, algorithm: Algorithm) -> Iterator[TrainingContext]:
        """Yield a context whose owner is `algorithm`, and drop its working tables on exit."""
        con, schema = self.workspace.con, f"cfsql_{algorithm.name.replace('-', '_')}"
        ((outer_path,),) = con.sql("SELECT current_setting('search_path')").fetchall()
        con.execute(f"CREATE SCHEMA {schema}; SET search_path = '{schema},main'")
        try:
            yield replace(self, owner=algorithm.name)
        finally:
            with suppress(duckdb.Error):  # it would hide the error that broke the workspace
                con.execute(f"SET search_path = '{outer_path}'; DROP SCHEMA {schema} CASCADE")


@dataclass(frozen=True)
class Algorithm(Options):
    """An algorithm with its options, which are its fields.

    `fit` stores its tables, and the `build_*` methods return the queries that read them.
    Those only score: rules, fallbacks, ranking and IDs are in sql/serving.
    """

    title: ClassVar[str] = "The model"
    name: ClassVar[str]
    trains_in_sql: ClassVar[bool] = False  # and so, on small data, on one core
    runs_on_spark: ClassVar[bool] = False
    exports_from_spark: ClassVar[bool] = True  # False if every score needs `finish_on_driver`
    slow_beyond_items: ClassVar[int | None] = None  # compare and tune then try it only if named
    decay_option: ClassVar[str] = "half_life"  # the time decay that tune searches

    half_life: Annotated[
        float | None, Option("Days in which a rating loses half its weight in lists.", 1e-3)
    ] = None
    # Stored JSON of the results of `fit` that are neither options nor tables, such as weights.
    learned: dict[str, Any] = field(default_factory=dict, compare=False)

    @classmethod
    def configure(cls, options: dict[str, Any]) -> Self:
        """Remove this algorithm's entries from `options`, and return an instance with them."""
        return cls.pop_from(options)

    def get_settings(self) -> dict[str, Any]:
        """Return the options that are set, in the form that `configure` takes."""
        values = {name: getattr(self, name) for name in self.get_fields()}
        return {name: value for name, value in values.items() if value is not None}

    def get_members(self) -> list[Algorithm]:
        """Return the algorithms that this one blends, one for each of its signals."""
        return []

    def scores_unrated_items(self) -> bool:
        """Return True if, given item attributes, its lists can rank items that have no ratings."""
        return any(member.scores_unrated_items() for member in self.get_members())

    def get_diagnostics(self) -> dict[str, Any]:
        """Return the entries of the view `info` that describe `learned`."""
        return {}

    # Training

    def fit(self, context: TrainingContext) -> Self:
        """Persist this algorithm's tables, and return a copy with the chosen options set."""
        raise NotImplementedError

    def update(self, context: TrainingContext, previous: ObjectNames) -> Self:
        """Fit to ratings that have grown since the `previous` model, whose tables it may reuse.

        The workspace also has user_changes and item_changes (see sql/training/update).
        """
        return self.fit(context)

    def update_catalog(self, context: TrainingContext, previous: ObjectNames) -> Self:
        """Fit to the `previous` model's ratings, with other attributes and more unrated IDs.

        Override this if a table depends on the attributes, or on the number of users or items.
        """
        context.reuse_tables(previous)
        return self

    # Serving

    def create_renderer(
        self, object_names: ObjectNames, statistics: DatasetStatistics
    ) -> ModelRenderer:
        """Return the `renderer` that the `build_*` methods take."""
        parameters = self.get_sql_parameters(statistics)
        return ModelRenderer(
            object_names=object_names, statistics=statistics, owner=self.name, parameters=parameters
        )

    def get_sql_parameters(self, statistics: DatasetStatistics) -> dict[str, Any]:
        """Return the $parameters of its serving SQL, and of the shared files in sql/serving."""
        return {
            **statistics.to_sql_parameters(),
            **asdict(self),
            "lowest_prediction": statistics.lowest_rating,
            "highest_prediction": statistics.highest_rating,
            "fallback_prediction": None,  # None selects the baseline rating
            "scores_repeats": False,
        }

    def build_signals(self, renderer: ModelRenderer) -> list[Signal]:
        """Return at most one signal. A blend has several, and overrides `build_score`."""
        return []

    def build_score(self, renderer: ModelRenderer) -> Score | None:
        """Return the score that ranks items for users and visitors, or None for the fallback."""
        signals = self.build_signals(renderer)
        return Score(signals) if signals else None

    def build_queries(self, renderer: ModelRenderer) -> dict[str, Sql]:
        """Return a query for each call that it supports, other than recommendation lists.

        Each reads the table `cfsql_requests`, passes its `request` column through, and may omit
        requests that it cannot score:

        | key           | cfsql_requests: request, and | result: request, and                  |
        | predictions   | user_idx, item_idx           | predicted                             |
        | similar_items | idx                          | idx, score                            |
        | similar_users | idx                          | idx, score                            |
        | reasons       | user_idx, item_idx           | user_idx, item_idx (a rating), weight |

        `similar_pairs` is an optional fast path: similar_items for the rows of cfsql_pairs only.
        """
        return {}

    def build_views(self, renderer: ModelRenderer) -> dict[str, Sql]:
        """Return the queries of its public views, by name."""
        return {}

    def build_exports(self, renderer: ModelRenderer) -> dict[str, Sql]:
        """Return the queries that `output_parquet` writes beside the lists, by name."""
        return self.build_views(renderer)

    def build_macros(self, renderer: ModelRenderer) -> list[Sql]:
        """Return the statements that define its internal macros."""
        return []

    def estimate_score_cost(self) -> float:
        """Return the nanoseconds that the batch scorer takes for one user and item."""
        return 6

    # Tuning

    def get_search_space(self, statistics: DatasetStatistics, *, for_ratings: bool) -> SearchSpace:
        """Return the ranges that tune searches around the fitted options."""
        return {}

    def get_searched_settings(self) -> dict[str, Any]:
        """Return the options that `fit` searched for, which tune's later trials reuse."""
        return self.get_settings()

    def restrict_to_ratings(self) -> Self:
        """Return the fastest variant that predicts the same ratings."""
        return self


@runtime_checkable
class DriverFinisher(Protocol):
    """An algorithm whose `fit` ends in a step that cannot run on a cluster."""

    def finish_on_driver(self, context: TrainingContext) -> Algorithm:
        """Run that step on the tables that the cluster produced, and return the fitted copy."""
