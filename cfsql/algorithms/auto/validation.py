"""Learns the weights of auto on a trial model, and validates them against ALS alone."""

from collections.abc import Callable
from dataclasses import replace
from itertools import compress

import numpy as np

from cfsql.algorithms.als import Als
from cfsql.algorithms.auto.learning import (
    VALIDATION_DEPTH,
    ContextWeights,
    TrainingExamples,
    build_default_weights,
    build_examples,
    learn_new_item_weights,
    learn_repeat_weights,
)
from cfsql.algorithms.auto.signal_set import FEATURES, SignalSet
from cfsql.algorithms.auto.trial import Trial, fit_trial_vectors, open_trial, read_warm_start
from cfsql.algorithms.base import TrainingContext
from cfsql.algorithms.factors.top_k import select_top_k
from cfsql.algorithms.factors.transfer import extract_vectors
from cfsql.algorithms.products import FeatureProducts, open_requests
from cfsql.algorithms.sequence_vectors.fitting import WarmStart
from cfsql.db.arrow import build_arrow_table
from cfsql.db.progress import track_progress
from cfsql.db.templates import TableName, add_column_aliases
from cfsql.db.threads import open_thread_pool
from cfsql.holdout import metrics

_MIN_EFFECT = 0.03  # on a candidate's log odds; a feature with less is dropped


def learn_weights(
    context: TrainingContext, als: Als, signal_set: SignalSet
) -> tuple[SignalSet, list[ContextWeights], dict[str, float], WarmStart | None]:
    """Return the features that have an effect, each context's weights, and the validation nDCG.

    The last element is the trial's sequence vectors, from which the final fit continues.
    """
    weights = build_default_weights(signal_set)
    with open_trial(context, has_content=signal_set.has_unrated_features) as trial:
        if not trial:
            return signal_set, weights, {}, None
        fit_trial_vectors(context, trial.context, als)
        item_features, prior_count = signal_set.fit(trial.context), len(weights[0].priors)
        if signal_set.has_unrated_features:
            # Hidden items are in more demand than those that really have no ratings. One more
            # prior, which only the trial has, absorbs the difference.
            weights = [replace(each, priors=np.append(each.priors, 0)) for each in weights]
        start = read_warm_start(context, trial.context) if signal_set.has_sequence_vectors else None
        with open_thread_pool(context.workspace.threads) as pool:
            examples = _collect_examples(trial, item_features, als, signal_set, weights, pool.map)
            weights = pool.map(learn_new_item_weights, examples, weights)
            ndcg = _compute_validation_ndcg(trial, examples[0], weights[0])
            if ndcg and not _is_better_than_als(ndcg, examples[0]):
                weights[0] = _restrict_to_als(signal_set, examples[0], weights[0])
                ndcg["auto"] = ndcg["als"]
            weights = pool.map(learn_repeat_weights, examples, weights)
    effects = [
        each.new.compute_effects(learned)
        for each, learned in zip(examples, weights, strict=True)
        if each.is_sufficient
    ]
    # ALS serves the other calls, and only content can score an unrated item.
    is_used = np.array(
        [name == "als" or FEATURES[name].signal == "content" for name in signal_set.features]
    )
    is_used |= np.max(effects, axis=0) >= _MIN_EFFECT if effects else True
    used = replace(signal_set, features=list(compress(signal_set.features, is_used)))
    weights = [replace(each, priors=each.priors[:prior_count]) for each in weights]
    return used, [each.select_features(is_used) for each in weights], ndcg, start


def _collect_examples(
    trial: Trial,
    item_features: TableName,
    als: Als,
    signal_set: SignalSet,
    weights: list[ContextWeights],
    mapper: Callable,
) -> list[TrainingExamples]:
    """Return the examples of each context, given its initial `weights`."""
    context, con = trial.context, trial.context.workspace.con
    renderer = als.create_renderer(context.object_names, context.statistics)
    # The repeat weights are learned whether or not they will be served.
    signals = list(replace(signal_set, has_repeats=True).build_signals(renderer, als).values())
    features = FeatureProducts.from_all_items(context, signals)
    scales = signal_set.measure_scales(context, renderer, features)
    items, values = extract_vectors(con.table(item_features).to_arrow_table())
    priors = np.full((values.shape[1], context.statistics.item_count), np.nan)
    priors[:, items] = values.T
    unrated_items = np.zeros(0, int)
    if signal_set.has_unrated_features:
        unrated_items = np.flatnonzero(priors[-2])
        priors = np.vstack([priors, np.isin(np.arange(priors.shape[1]), trial.hidden_items)])
    examples = []
    for number, initial in track_progress(list(enumerate(weights, 1)), "Weighing signals"):
        rows = con.table(trial.requests).filter(f"context = {number}")
        with open_requests(con, rows, renderer, signals) as requests:
            examples.append(
                build_examples(requests, features, scales, priors, unrated_items, initial, mapper)
            )
    return examples


def _compute_validation_ndcg(
    trial: Trial, examples: TrainingExamples, weights: ContextWeights
) -> dict[str, float]:
    """Return nDCG@10 on known users' new items, of the blend, of ALS and of the baseline."""
    if not examples.is_sufficient:
        return {}
    workspace, object_names = trial.context.workspace, trial.context.object_names
    path = "algorithms/blend/validation/requests.sql#known_users"
    users = workspace.create_table(
        "known_users", path, tables={"validation_requests": trial.requests}
    )
    user_ids = np.asarray(workspace.con.table(users).order("request").fetchnumpy()["user_id"])
    # `examples.new` has no item of the user's history, whatever its event type.
    history_rows = metrics.render_histories(object_names, users)
    histories = workspace.create_table_as(
        "histories", f"SELECT * REPLACE (true AS seen) FROM ({history_rows})"
    )
    test_pairs = f"FROM {trial.relevant_pairs} SEMI JOIN {users} USING (user_id)"
    unseen_pairs = f"({metrics.render_relevant_pairs(test_pairs, None, histories)})"
    keys = {"user_key": "user_id", "item_key": "item_id"}
    relevant = workspace.create_table_as("relevant", add_column_aliases(unseen_pairs, **keys))

    def compute_ndcg(lists: str) -> float:
        return round(metrics.compute_mean_ndcg(workspace, lists, relevant, VALIDATION_DEPTH), 4)

    ndcg = {}
    top_positions, _ = select_top_k(examples.new.compute_scores(weights), VALIDATION_DEPTH)
    blend_lists = np.take_along_axis(examples.new.columns, top_positions, 1)
    for name, items in (("auto", blend_lists), ("als", examples.als_lists)):
        rows, ranks = np.indices(items.shape).reshape(2, -1)
        lists = build_arrow_table(user_key=user_ids[rows], item_key=items.ravel(), rank=ranks + 1)
        workspace.con.register("trial_lists", lists)
        ndcg[name] = compute_ndcg("trial_lists")
    popularity = metrics.render_item_popularity(object_names)
    baseline = metrics.render_baseline_lists(
        "popular", popularity, users, histories, VALIDATION_DEPTH
    )
    return ndcg | {"popular": compute_ndcg(add_column_aliases(f"({baseline})", **keys))}


def _is_better_than_als(ndcg: dict[str, float], examples: TrainingExamples) -> bool:
    """Return True if the blend's gain exceeds what overfitting to these requests would give."""
    feature_count, request_count, _ = examples.new.features.shape
    return ndcg["auto"] > ndcg["als"] * (1 + (feature_count / 8 / request_count) ** 0.5)


def _restrict_to_als(
    signal_set: SignalSet, examples: TrainingExamples, weights: ContextWeights
) -> ContextWeights:
    """Move the weight of all features of rated items to ALS."""
    is_for_unrated = np.array([bool(FEATURES[name].counterpart) for name in signal_set.features])
    features = weights.features * is_for_unrated
    features[0] = max(weights.features.sum() - features.sum(), 1)
    is_novelty = np.zeros(len(weights.priors), bool)
    is_novelty[-3:] = signal_set.has_unrated_features  # unrated, fresh and hidden
    priors = weights.priors * is_novelty
    priors[0] = 0.001  # popularity breaks ties
    restricted = replace(weights, features=features.round(3), priors=priors)
    if not signal_set.has_unrated_features:
        return restricted
    # The scores of rated and of unrated items must be brought to one scale again.
    is_free = replace(weights, features=features > 0, scales=features > 0, priors=is_novelty)
    return learn_new_item_weights(examples, restricted, is_free)
