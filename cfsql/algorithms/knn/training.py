"""Runs the steps 1_profiles, 2_similarity and 3_neighborhood of sql/algorithms/knn.

The self-join of step 2 is bounded in time by splitting hubs into buckets, and in memory by running
it for one chunk of subjects at a time.
"""

from bisect import bisect_right
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cfsql.algorithms.base import TrainingContext
from cfsql.algorithms.knn.options import UNLIMITED
from cfsql.db.progress import log, track_progress
from cfsql.db.templates import TableName, add_column_aliases, render_sql, select_entities
from cfsql.db.workspace import Engine
from cfsql.errors import CfsqlError, format_option

if TYPE_CHECKING:
    from cfsql.algorithms.knn import Knn

KMEANS_ROUNDS = 10
MAX_PAIRS_PER_RATING = 1000  # keeps the time linear in the size of the data
CHUNK_PAIRS = 750_000  # larger hash tables fall out of the processor's cache
_MIN_CACHE_PAIRS = 20_000_000
_MAX_STORED_PAIRS = 50_000_000  # up to here, a model stores every similarity
_MAX_STORED_PAIRS_WITH_PULL = 5_000_000  # with `pull`, the weakest neighbors hardly count
_MAX_PAIRS_WITHOUT_NEIGHBOR_LIMIT = 500_000_000
_MIN_CANDIDATES, _MAX_CANDIDATES = 200, 1000
_SIMILARITY_PATHS = {
    "cosine": "algorithms/knn/2_similarity/cosine.sql",
    "pearson": "algorithms/knn/2_similarity/pearson.sql",
    "jaccard": "algorithms/knn/2_similarity/jaccard.sql",
    "cosine_imputed": "algorithms/knn/2_similarity/cosine_imputed.sql",
}
_RESTRICTION_PATHS = {
    "random": "algorithms/knn/3_neighborhood/random.sql#keys",
    "cluster": "algorithms/knn/3_neighborhood/cluster.sql",
}

Tables = dict[str, TableName]  # by their names in the SQL files


@dataclass(frozen=True)
class Chunk:
    """The subjects in range(start, stop). Those in range(cache_start, start) are in the cache."""

    start: int
    stop: int
    cache_start: int
    max_pair_count: int


def create_profiles(context: TrainingContext, knn: Knn) -> Tables:
    """Create `profiles`, `draws` and the tables behind them, and persist what serving needs."""
    engine, statistics = context.engine, context.statistics
    cells = engine.create_view(
        "cells", "algorithms/knn/1_profiles/cells.sql", **knn.get_sql_parameters(statistics)
    )
    tables = {"cells": cells}
    for side, entity_type in (("subject", knn.subject), ("feature", knn.feature)):
        means = engine.create_view(
            "means",
            "algorithms/knn/1_profiles/means.sql",
            tables={"side": add_column_aliases(cells, idx=side)},
        )
        tables[f"{side}s"] = centers = context.persist_table(
            f"{side}s",
            "algorithms/knn/1_profiles/centers.sql",
            tables={"means": means, "biases": select_entities(entity_type)},
            center="none" if (side, knn.center) == ("feature", "mean") else knn.center,
        )
        tables[f"{side}_fills"] = engine.create_view(
            f"{side}_fills",
            "algorithms/knn/1_profiles/fills.sql",
            tables={"side": centers},
            is_imputed=knn.impute != "zero",
            imputes_side_mean=knn.impute == f"{entity_type}-mean",
        )
    # Serving reads the deviations only to predict ratings.
    create_deviations = context.persist_table if statistics.is_explicit else engine.create_view
    for name, create, path in (
        ("deviations", create_deviations, "algorithms/knn/1_profiles/deviations.sql"),
        ("likes", context.persist_table, "algorithms/knn/1_profiles/likes.sql"),
        ("profiles", engine.create_view, "algorithms/knn/1_profiles/profiles.sql"),
        ("draws", engine.create_table, "algorithms/knn/1_profiles/draws.sql"),
    ):
        tables[name] = create(name, path, tables=tables, seed=context.workspace.seed)
    return tables


def persist_neighbors(context: TrainingContext, knn: Knn, profile_tables: Tables) -> None:
    """Persist `neighbors`, for lists, and with explicit feedback `candidates`, for predictions."""
    engine, tables = context.engine, dict(profile_tables)
    parameters = knn.get_sql_parameters(context.statistics) | {
        "threshold_billionths": -UNLIMITED if knn.threshold is None else round(knn.threshold * 1e9),
        "hub_size": knn.hub_size or _compute_max_hub_size(context, knn, tables["features"]),
    }
    path = "algorithms/knn/2_similarity/buckets.sql#bucketed_profiles"
    buckets = engine.create_table("buckets", path, tables=tables, **parameters)
    chunks = _plan_chunks(context, buckets, parameters["subject_count"])
    candidate_count = _choose_candidate_count(knn, chunks)
    tables["norms"] = engine.create_table(
        "norms", "algorithms/knn/2_similarity/norms.sql", tables=tables
    )
    tables["all_pairs"] = engine.create_view(
        "all_pairs", "algorithms/knn/2_similarity/overlaps.sql", tables={"profiles": buckets}
    )
    if knn.clusters:
        tables["cluster_members"] = _run_kmeans(engine, tables, knn.clusters)
    outputs = [("neighbors", "for_lists", knn.neighbors or candidate_count)]
    if context.statistics.is_explicit:
        outputs.append(("candidates", "for_ratings", candidate_count))
    for chunk in track_progress(chunks, f"Comparing {knn.subject}s"):
        similarities = _compute_similarities(engine, knn, chunk, tables, parameters)
        persist = context.persist_table if chunk is chunks[0] else context.persist_rows
        for name, column, top_k in outputs:
            pairs = add_column_aliases(similarities, billionths=column)
            path, steps = _plan_neighborhood(knn, pairs, top_k, parameters)
            persist(name, path, tables=tables | steps, top_k=top_k, **parameters)


def _compute_similarities(
    engine: Engine, knn: Knn, chunk: Chunk, tables: Tables, parameters: dict[str, Any]
) -> TableName:
    """Create a table of the similarities between the subjects of `chunk` and all others."""
    parameters = parameters | vars(chunk) | {"tables": tables}
    measure = knn.similarity if knn.impute == "zero" else "cosine_imputed"
    engine.create_view(
        "overlapping", "algorithms/knn/2_similarity/chunks.sql#uncached_pairs", **parameters
    )
    engine.create_view("measured", _SIMILARITY_PATHS[str(measure)], **parameters)
    write_cache = engine.create_table if chunk.start == chunk.cache_start else engine.append_rows
    write_cache("pair_cache", "algorithms/knn/2_similarity/shrunk.sql", **parameters)
    return engine.create_table(
        "chunk_similarities", "algorithms/knn/2_similarity/chunks.sql#similarities", **parameters
    )


def _plan_neighborhood(
    knn: Knn, similarities: str, top_k: int | None, parameters: dict[str, Any]
) -> tuple[str, dict[str, str]]:
    """Return the path of the last step of 3_neighborhood, and the earlier steps as its CTEs."""
    path, steps = "algorithms/knn/3_neighborhood/threshold.sql", {"similarities": similarities}
    if knn.neighborhood in _RESTRICTION_PATHS:
        steps["above_threshold"] = render_sql(path, **parameters)
        path = _RESTRICTION_PATHS[knn.neighborhood]
    if top_k:
        steps["eligible"] = render_sql(path, **parameters)
        path = "algorithms/knn/3_neighborhood/top.sql"
        if knn.neighborhood == "random":
            path = "algorithms/knn/3_neighborhood/random.sql#top"
    return path, steps


def _run_kmeans(engine: Engine, tables: Tables, cluster_count: int) -> TableName:
    """Create a table of each subject's cluster."""
    members = engine.create_table(
        "cluster_members",
        "algorithms/knn/3_neighborhood/kmeans.sql#seeds",
        tables=tables,
        cluster_count=cluster_count,
    )
    for _ in track_progress(range(KMEANS_ROUNDS), "Clustering"):
        for name, path in (
            ("centroids", "algorithms/knn/3_neighborhood/kmeans.sql#centroids"),
            (members, "algorithms/knn/3_neighborhood/kmeans.sql#assignments"),
        ):
            engine.create_table(name, path, tables=tables)
    return members


def _compute_max_hub_size(context: TrainingContext, knn: Knn, features: TableName) -> int:
    """Return about the largest `hub_size` with at most MAX_PAIRS_PER_RATING in the self-join."""

    def estimate_join(hub_size: int) -> dict[str, int]:
        path = "algorithms/knn/2_similarity/buckets.sql#estimate"
        return context.engine.fetch_row(path, tables={"features": features}, hub_size=hub_size)

    unsplit = estimate_join(UNLIMITED)
    max_pair_count = MAX_PAIRS_PER_RATING * context.statistics.rating_count
    if unsplit["pair_count"] <= max_pair_count or knn.preset:
        return UNLIMITED
    sizes = range(MAX_PAIRS_PER_RATING, unsplit["max_feature_size"], MAX_PAIRS_PER_RATING // 10)
    index = bisect_right(sizes, max_pair_count, key=lambda size: estimate_join(size)["pair_count"])
    hub_size = sizes[index - 1]
    log.info(
        f"Comparing all {knn.subject}s would take {unsplit['pair_count']:,.0f} pairs, so"
        f" {knn.feature}s with over {hub_size:,} {knn.subject}s are split into random"
        f" groups. See {format_option('hub_size')}."
    )
    return hub_size


def _plan_chunks(context: TrainingContext, buckets: TableName, subject_count: int) -> list[Chunk]:
    row = context.engine.fetch_row(
        "algorithms/knn/2_similarity/chunks.sql#boundaries",
        tables={"buckets": buckets},
        max_pair_count=_compute_max_chunk_pairs(context, subject_count),
        subject_count=subject_count,
    )
    starts, pair_counts = zip(*sorted(row["chunks"] or [(0, 0)]), strict=True)
    stops, max_cached_pairs = (*starts[1:], subject_count), compute_max_cached_pairs(context)
    chunks, cache_start, cached_pairs = [], starts[0], 0.0
    for start, stop, pair_count in zip(starts, stops, pair_counts, strict=True):
        if cached_pairs > max_cached_pairs:
            cache_start, cached_pairs = start, 0
        cached_pairs += pair_count * (1 - (start - cache_start) / subject_count)
        chunks.append(Chunk(start, stop, cache_start, pair_count))
    return chunks


def _compute_max_chunk_pairs(context: TrainingContext, subject_count: int) -> int:
    if context.engine.partitions_joins:
        return 2**62
    # Each chunk is planned separately, and reads every rating and the cache. So the size grows
    # with the rating count, and up to twofold to avoid more than 64 chunks.
    size_for_64_chunks = min(subject_count**2 // 64, 2 * CHUNK_PAIRS)
    fastest_size = max(CHUNK_PAIRS, context.statistics.rating_count // 4, size_for_64_chunks)
    return min(fastest_size, context.workspace.memory_bytes // (500 * context.workspace.threads))


def compute_max_cached_pairs(context: TrainingContext) -> int:
    """Return the capacity of `pair_cache`. At 16 bytes a pair, it takes under half the memory."""
    capacity = max(_MIN_CACHE_PAIRS, 6 * context.statistics.rating_count)
    return min(capacity, context.workspace.memory_bytes // 36)


def _choose_candidate_count(knn: Knn, chunks: list[Chunk]) -> int | None:
    """Return the neighbors per subject to store for predictions, or None for all of them."""
    pair_count = sum(chunk.max_pair_count for chunk in chunks)
    max_pair_count = _MAX_STORED_PAIRS_WITH_PULL if knn.pull else _MAX_STORED_PAIRS
    if knn.candidates or pair_count <= max_pair_count:
        return knn.candidates
    if knn.neighbors:
        count = min(max(max_pair_count // chunks[-1].stop, _MIN_CANDIDATES), _MAX_CANDIDATES)
        return max(count, knn.neighbors)
    if pair_count > _MAX_PAIRS_WITHOUT_NEIGHBOR_LIMIT:
        raise CfsqlError(
            f"{format_option('neighborhood', knn.neighborhood)} would store up to {pair_count:,}"
            f" pairs of {knn.subject}s.\n"
            f"Limit the neighbors of each with {format_option('candidates', 500)}."
        )
    return None
