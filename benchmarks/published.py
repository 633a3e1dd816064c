"""The default on the splits of published papers. Every item is ranked.

The only option is the order column. docs/benchmarks.md has the papers' figures.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import duckdb

import cfsql
from benchmarks.harness import THREADS, get_split_directory, measure_median, score_lists


class EvaluationProtocol(NamedTuple):
    """Queries over the tables `train` and `test`."""

    source: str
    requests: str = "SELECT DISTINCT user_id FROM test"
    relevant: str = "FROM test"
    seen: str = "exclude"


TOP = EvaluationProtocol("SELECT user_id, item_id FROM train")
# The papers hold out each user's last training item for validation, and add it only to the request.
NEXT_ITEM = EvaluationProtocol(
    "FROM train QUALIFY position < max(position) OVER (PARTITION BY user_id)",
    "SELECT user_id, [max_by(item_id, position)] AS recent FROM train GROUP BY user_id",
)
# Each click of a new session is predicted from those before it, as a request of an unknown user.
_CLICKS = """
    SELECT -row_number() OVER (ORDER BY test.user_id, position) AS user_id, item_id, list(item_id) OVER (
        PARTITION BY test.user_id ORDER BY position ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    ) AS recent
    FROM test QUALIFY is_target
"""
SESSION = EvaluationProtocol(
    "FROM train", f"SELECT user_id, recent FROM ({_CLICKS})", _CLICKS, "include"
)
NEXT_BASKET = EvaluationProtocol("FROM train", seen="include")

TASKS = {
    "gowalla": (TOP, 20),
    "ml-1m-anelli": (TOP, 10),
    "beauty": (NEXT_ITEM, 10),
    "ml-1m-next": (NEXT_ITEM, 10),
    "diginetica": (SESSION, 20),
    "tafeng": (NEXT_BASKET, 10),
}


def run() -> Iterator[dict[str, Any]]:
    for name, (protocol, k) in TASKS.items():
        yield {"data": name, "k": k} | _evaluate_task(name, protocol, k)


def _evaluate_task(name: str, protocol: EvaluationProtocol, k: int) -> dict[str, float]:
    con = duckdb.connect()
    for part in ("train", "test"):
        con.read_parquet(str(get_split_directory(name) / f"{part}.parquet")).create(part)
    for table in ("source", "requests", "relevant"):
        con.sql(getattr(protocol, table)).create(table)
    order = {"order_col": "position"} if "position" in con.table("source").columns else {}
    seconds, model = measure_median(
        lambda: cfsql.train(con, "source", "m", threads=THREADS, **order), 1
    )
    con.register("lists", model.recommend_for("requests", n=k, seen=protocol.seen).to_arrow_table())
    means = "avg(ndcg) AS ndcg, avg(recall) AS recall, avg(mrr) AS mrr"
    (row,) = score_lists(con, k).aggregate(means).to_dicts()
    return row | {"training_seconds": seconds}
