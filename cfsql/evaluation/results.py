"""Aggregates an evaluator's scores into the result tables, and states the verdict."""

from dataclasses import dataclass
from typing import Any

import duckdb

from cfsql.db.connection import Relation
from cfsql.errors import format_option
from cfsql.evaluation.evaluator import (
    BASELINES,
    LISTS_LABEL,
    NO_RULES_SUFFIX,
    OLD_MODEL_LABEL,
    Evaluator,
)

Row = dict[str, Any]
_PREFIX_BY_METRIC = {
    "ndcg": "",
    "known_user_ndcg": "For known users, ",
    "new_user_ndcg": "For new users, ",
}


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate` or `compare`. Its relations are on a private connection.

    Attributes:
        summary: The metrics and lifts, with a row for each algorithm and then for each baseline.
        lifts: A row for each algorithm, baseline and metric, with the lift's 95% interval.
        users: The metrics, with a row for each algorithm, fold and user.
        liked: The lowest relevant test rating, or None if every test item was relevant.
        method: Sentences that describe the split and what was scored.
        verdict: Sentences that compare the best algorithm with the best baseline.
    """

    summary: Relation
    lifts: Relation
    users: Relation
    liked: float | None
    method: str
    verdict: str

    def __repr__(self) -> str:
        return f"{self.summary}\n{self.verdict}"


def summarize_evaluation(evaluator: Evaluator, split_description: str = "") -> Evaluation:
    """Return the evaluator's results, copied so that they outlive its workspace."""
    workspace, k, results = evaluator.workspace, evaluator.scoring.k, evaluator.results
    labels = sorted(evaluator.labels, key=lambda label: label in BASELINES)
    # A model that is scored together with external lists is also compared with them.
    list_labels = [] if _is_external(labels[0]) else list(filter(_is_external, labels))
    baselines = [*filter(_is_reference, labels), *list_labels]
    lifts = workspace.create_table(
        "lifts", "evaluation/metrics/lifts.sql", tables=results, baselines=baselines, labels=labels
    )
    means = workspace.create_view("means", "evaluation/metrics/means.sql", tables=results)
    tables, metric = {**results, "means": means, "lifts": lifts}, "ndcg" if k else "rmse"
    workspace.con.execute("SET arrow_lossless_conversion = true")
    summary_table, user_table = (
        workspace.build_relation(path, tables=tables, labels=labels, metric=metric).to_arrow_table()
        for path in ("evaluation/metrics/summary.sql", "evaluation/metrics/by_user.sql")
    )
    lift_table, rows = workspace.con.table(lifts).to_arrow_table(), summary_table.to_pylist()
    method = f"{split_description} {_describe_method(evaluator, rows[0])}".strip()
    verdict = _format_verdict(rows, lift_table.to_pylist(), k, list_labels)
    con = duckdb.connect(config={"threads": 1})
    summary, lift_rows, users = map(con.from_arrow, (summary_table, lift_table, user_table))
    return Evaluation(summary, lift_rows, users, evaluator.scoring.liked, method, verdict)


def find_best_row(rows: list[Row], metric: str, *, baseline: bool) -> Row | None:
    """Return the best summary row by `metric`: of a baseline, or else of a model or lists."""
    candidates = [
        row
        for row in rows
        if row[metric] is not None
        and (row["algorithm"] in BASELINES if baseline else not _is_reference(row["algorithm"]))
    ]
    return (min if metric == "rmse" else max)(candidates, key=lambda row: row[metric], default=None)


def _is_reference(label: str) -> bool:
    """Return True if the row `label` exists only for others to be compared with."""
    return label in BASELINES or label == OLD_MODEL_LABEL or label.endswith(NO_RULES_SUFFIX)


def _is_external(label: str) -> bool:
    return label.partition(":")[0] == LISTS_LABEL


def _format_verdict(rows: list[Row], lifts: list[Row], k: int, list_labels: list[str]) -> str:
    """Compare the best algorithm with the best baseline: by nDCG or, if `k` is 0, by RMSE.

    With `list_labels`, the subject is the model in the first row, which is compared with each.
    """
    metric = "ndcg" if k else "rmse"
    if rows[0][metric] is None:
        reason = "no user has a relevant test item" if k else "no ratings were predicted"
        return f"There is no verdict: {reason}."
    best = rows[0] if list_labels else find_best_row(rows, metric, baseline=False)
    if best is None or find_best_row(rows, metric, baseline=True) is None:
        return "There is no verdict: it requires a model and a baseline from the training part."
    label = best["algorithm"]
    lift_by_key = {
        (row["baseline"], row["metric"]): row for row in lifts if row["algorithm"] == label
    }

    def compare_with(reference: Row | None, column: str) -> list[str]:
        """Return a sentence on the lift over `reference`, or none if there is no such lift."""
        if not reference or not (lift := lift_by_key.get((reference["algorithm"], column))):
            return []
        return [_PREFIX_BY_METRIC.get(column, "") + _describe_lift(best, reference, lift, k)]

    sentences = []
    for row in rows:
        if row["algorithm"] in (OLD_MODEL_LABEL, label + NO_RULES_SUFFIX):
            sentences += [text + _describe_variety(best, row) for text in compare_with(row, metric)]
    for column in _PREFIX_BY_METRIC if k else ["rmse"]:
        sentences += compare_with(find_best_row(rows, column, baseline=True), column)
    for row in rows:
        if row["algorithm"] in list_labels:
            sentences += compare_with(row, metric)
    return " ".join(sentences)


def _describe_variety(best: Row, reference: Row) -> str:
    if reference["algorithm"] == OLD_MODEL_LABEL or None in (best["variety"], reference["variety"]):
        return ""
    return f" The rules change variety from {reference['variety']:.3f} to {best['variety']:.3f}."


def _describe_lift(best: Row, reference: Row, lift: Row, k: int) -> str:
    metric, subject, label = lift["metric"], best["algorithm"], reference["algorithm"]
    description = (BASELINES | {OLD_MODEL_LABEL: "the old model"}).get(label, label)
    if not k and label == "popular":
        description = "each item's mean rating"
    scores = f"{f'nDCG@{k}' if k else 'RMSE'} {best[metric]:.4f} against {reference[metric]:.4f}"
    if lift["low"] is not None:
        scores += f"; 95% interval of the lift: {lift['low']:+.1%} to {lift['high']:+.1%}"
    if not lift["differs"]:
        return f"{subject} does not differ significantly from {description} ({scores})."
    is_better = (best[metric] > reference[metric]) == bool(k)
    margin = "" if lift["lift"] is None else f" by {abs(lift['lift']):.1%}"
    return f"{subject} {'beats' if is_better else 'loses to'} {description}{margin} ({scores})."


def _describe_method(evaluator: Evaluator, row: Row) -> str:
    """Describe what the summary row `row` was scored on, and which items were relevant."""
    scoring = evaluator.scoring
    sentence = f"Scored {row['pairs']:,} test pairs"
    if row["unknown_pairs"]:
        sentence += f" ({row['unknown_pairs']:,} with a user or item that training never saw)"
    if not scoring.k:
        return f"{sentence}."
    sentence += f" and the top {scoring.k} of {row['users']:,} users"
    if row["new_users"]:
        sentence += f" ({row['new_users']:,} of them new to the model)"
    if scoring.where is not None:
        sentence += (
            f". Every list has only items that match {format_option('where', scoring.where)}"
        )
    qualifiers = {"exclude": " new to the user", "include": "", "only": " that the user had before"}
    relevant = f"test item{qualifiers[scoring.seen] if evaluator.manifest else ''}"
    if scoring.liked is None:
        return f"{sentence}. Relevant: every {relevant}."
    threshold = f"rated {scoring.liked:g} or more ({format_option('liked')})"
    return f"{sentence}. Relevant: a {relevant}, {threshold}."
