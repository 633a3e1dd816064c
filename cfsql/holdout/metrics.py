"""Scores lists on a holdout: the relevant pairs, the popularity baselines and nDCG.

Each input of rows is a table or a query.
"""

from cfsql.db.templates import ObjectNames, Sql, render_sql
from cfsql.db.workspace import Workspace

_NO_HISTORIES = "SELECT user_id, item_id, true AS seen FROM test_pairs WHERE false"


def find_relevance_threshold(workspace: Workspace, ratings: str) -> float:
    """Return the rating from which an item is relevant, on the scale of `ratings`.rating."""
    row = workspace.fetch_row("holdout/relevance.sql#threshold", tables={"rated": ratings})
    return row["threshold"]


def render_test_pairs(interactions: str, *, explicit: bool) -> Sql:
    """Return a query of the pairs in `interactions`, with repeats resolved as in training."""
    path = (
        "training/ratings/repeats/latest.sql" if explicit else "training/ratings/repeats/summed.sql"
    )
    tables = {"repeated_interactions": interactions, "every_pair": render_sql(path)}
    return render_sql("training/ratings/pairs.sql", tables=tables, explicit=explicit)


def render_relevant_pairs(
    test_pairs: str, threshold: float | None, histories: str = _NO_HISTORIES, seen: str = "exclude"
) -> Sql:
    """Return a query of the relevant rows of `test_pairs`.

    `threshold` is None for implicit feedback. Without `histories`, no item counts as seen.
    """
    tables = {"test_pairs": test_pairs, "histories": histories}
    return render_sql("holdout/relevance.sql#pairs", tables=tables, threshold=threshold, seen=seen)


def render_histories(object_names: ObjectNames, users: str) -> Sql:
    """Return a query of a model's training pairs for the user_id values of `users`."""
    tables = {"test_users": users}
    return render_sql("holdout/baseline_inputs.sql#histories", object_names, tables=tables)


def render_item_popularity(object_names: ObjectNames, half_life: float | None = None) -> Sql:
    """Return a query of each item's user count in a model, with and without time decay."""
    path = "holdout/baseline_inputs.sql#item_popularity"
    return render_sql(path, object_names, half_life=half_life or None)


def render_baseline_lists(
    name: str, item_popularity: str, users: str, histories: str, k: int, seen: str = "exclude"
) -> Sql:
    """Return a query of user_id, item_id, rank and method: the top `k` for each of `users`.

    `name` is popular, recent-popular or most-bought.
    """
    tables = {"item_popularity": item_popularity, "scored_users": users, "histories": histories}
    return render_sql("holdout/baseline_lists.sql", tables=tables, method=name, k=k, seen=seen)


def compute_mean_ndcg(workspace: Workspace, lists: str, relevant: str, k: int) -> float:
    """Return nDCG@`k`, averaged over the users who have a row in `relevant`."""
    tables = {"lists": lists, "relevant": relevant}
    users = workspace.build_relation("holdout/ndcg.sql", tables=tables, k=k)
    ((mean,),) = users.aggregate("round(favg(ndcg), 12)").fetchall()  # threads add in any order
    return mean or 0.0
