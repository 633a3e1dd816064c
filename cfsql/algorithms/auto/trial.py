"""The trial model, on which auto learns its weights (see sql/algorithms/blend/validation).

It is fitted to the training part of a sample of the users. Where events have an
order, the latest ones are held out. With item attributes, some items also lose all their events in
the training part, so that there are always unrated items to learn from.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from cfsql.algorithms.als import Als
from cfsql.algorithms.base import Profiles, TrainingContext
from cfsql.algorithms.factors.objectives import MatrixSize
from cfsql.algorithms.factors.search import create_position_tables
from cfsql.algorithms.factors.transfer import read_item_positions, reserve_memory
from cfsql.algorithms.products import fetch_arrays
from cfsql.algorithms.sequence_vectors.fitting import WarmStart
from cfsql.db.templates import TableName
from cfsql.errors import format_option
from cfsql.holdout import Splitter, choose_holdout, metrics

_MAX_SAMPLE_RATINGS = 1_500_000
_VALIDATION_USER_COUNT, _VISITOR_COUNT = 6000, 1000  # unless the split is by time
_MAX_VISITOR_FRACTION = 0.04  # of the users, since the training part loses all their rows
_HELD_OUT_STEP_COUNT = 2  # one to pass as a recent item, and one to predict from it
_HIDDEN_ITEM_FRACTION = 0.125  # enough for their few weights, and of little effect on the others
_MIN_PART_SIZE = 200  # interactions, of the training part and of the held-out part
_MAX_TRIAL_BYTES = 2_000_000_000
_MAX_SCORE_COUNT = 1e8  # requests times items, in each context
_MAX_TRIAL_ITERATIONS = 6


@dataclass(frozen=True)
class Trial:
    """The context of the training part, and two tables of the held-out part in its workspace."""

    context: TrainingContext
    relevant_pairs: TableName
    requests: TableName
    hidden_items: np.ndarray  # those whose events were removed from the training part


@contextmanager
def open_trial(context: TrainingContext, *, has_content: bool) -> Iterator[Trial | None]:
    """Split a sample of the interactions. Yield None if either part is too small."""
    workspace, statistics = context.workspace, context.statistics
    fraction = min(_MAX_SAMPLE_RATINGS / statistics.rating_count, 1.0)
    user_count, positions = fraction * statistics.user_count, create_position_tables(workspace)
    path = "algorithms/blend/validation/split.sql#sample"
    sample = workspace.create_table(
        "sample", path, tables=positions, fraction=fraction, seed=workspace.seed
    )
    holdout = choose_holdout(
        Splitter(workspace, sample, time_column="last_at", step_column="step"),
        step_count=_HELD_OUT_STEP_COUNT,
        user_filter=f"draw < {_VALIDATION_USER_COUNT / user_count}",
    )
    folds, is_ordered = holdout.create_table("folds"), holdout.split_type != "random"
    visitor_fraction = min(_VISITOR_COUNT / user_count, _MAX_VISITOR_FRACTION)
    if holdout.split_type == "time":  # users who arrive after the cutoff are the visitors
        visitor_fraction = 0
    hidden_items = workspace.create_table(
        "hidden_items",
        "algorithms/blend/validation/split.sql#hidden_items",
        tables={"folds": folds},
        fraction=_HIDDEN_ITEM_FRACTION if has_content else 0,
        seed=workspace.seed,
    )
    training = workspace.build_relation(
        "algorithms/blend/validation/split.sql#training",
        tables={"folds": folds, "hidden_items": hidden_items},
        visitor_fraction=visitor_fraction,
    )
    held_out = workspace.build_relation(
        "algorithms/blend/validation/split.sql#held_out",
        tables={"folds": folds},
        visitor_fraction=visitor_fraction,
        is_ordered=is_ordered,
        seed=workspace.seed,
    )
    if min(len(part.filter("events > 0")) for part in (training, held_out)) < _MIN_PART_SIZE:
        yield None
        return
    assert context.open_subset
    byte_count = min(workspace.memory_bytes // 2, _MAX_TRIAL_BYTES)
    with (
        reserve_memory(context, byte_count, f"use {format_option('algorithm', 'als')}"),
        context.open_subset(training) as subset,
    ):
        trial = replace(subset, owner=context.owner)
        trial.workspace.con.from_arrow(held_out.to_arrow_table()).create("held_out")
        if has_content:
            trial = _copy_catalog(context, trial, positions["item_positions"])
        is_explicit = statistics.is_explicit
        threshold = metrics.find_relevance_threshold(workspace, sample) if is_explicit else None
        test_pairs = metrics.render_test_pairs("held_out", explicit=is_explicit)
        relevant_pairs = trial.workspace.create_table_as(
            "relevant_pairs", metrics.render_relevant_pairs(test_pairs, threshold)
        )
        limit = int(np.clip(_MAX_SCORE_COUNT / statistics.item_count, 1500, 3000))
        limit_with_recent = limit if is_ordered else limit // 3
        requests = trial.workspace.create_table(
            "validation_requests",
            "algorithms/blend/validation/requests.sql#requests",
            tables={"relevant_pairs": relevant_pairs},
            limits=[limit, limit_with_recent, limit_with_recent],
        )
        yield Trial(
            trial, relevant_pairs, requests, *fetch_arrays(workspace.con.table(hidden_items))
        )


def _copy_catalog(
    context: TrainingContext, trial: TrainingContext, item_positions: TableName
) -> TrainingContext:
    """Return `trial` with the profiles and publication times, which depend on no event."""
    workspace, profiles = context.workspace, context.load_item_profiles()

    def copy_table(name: str, path: str, source: TableName) -> TableName:
        tables = {"source": source, "item_positions": item_positions}
        rows = workspace.build_relation(path, tables=tables).to_arrow_table()
        trial.workspace.con.from_arrow(rows).create(name)
        return TableName(name)

    (items,) = fetch_arrays(workspace.con.table(item_positions).order("position").select("idx"))
    copied = Profiles(
        copy_table(
            "trial_profiles", "algorithms/blend/validation/split.sql#profiles", profiles.table
        ),
        [embeddings[items] for embeddings in profiles.embeddings],
    )
    item_times = None
    if context.item_times and trial.statistics.period_days:
        path = "algorithms/blend/validation/split.sql#item_times"
        item_times = copy_table("trial_item_times", path, context.item_times)
    return replace(
        trial,
        statistics=replace(trial.statistics, has_predicted_vectors=True),
        load_item_profiles=lambda: copied,
        item_times=item_times,
    )


def fit_trial_vectors(context: TrainingContext, trial: TrainingContext, als: Als) -> None:
    """Fit with the options of `als`, but with a smaller penalty if the trial is a sample."""
    assert als.regularization and als.alpha is not None
    full, sampled = (
        MatrixSize.read(each.workspace).estimate_regularization(als.alpha)
        for each in (context, trial)
    )
    replace(
        als,
        objective="ranking",
        regularization=als.regularization * (sampled / full if sampled < 0.85 * full else 1),
        iterations=min(als.iterations or _MAX_TRIAL_ITERATIONS, _MAX_TRIAL_ITERATIONS),
    ).fit(trial)


def read_warm_start(context: TrainingContext, trial: TrainingContext) -> WarmStart:
    """Return the sequence vectors of `trial`, with the item indexes of `context`."""
    start = WarmStart.read(trial, trial.object_names, is_update=False)
    items = np.argsort(read_item_positions(context)).astype(np.int32)
    return replace(start, items=items[start.items])
