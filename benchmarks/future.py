"""The default algorithm on users' later events, compared with one trending list for all users.

Each log is cut at 70, 80 and 90% of its rows. A model of the rows before a cut is scored by nDCG@10
on the liked items of the next tenth that are new to their user, and the three cuts are pooled.
Trending counts the users who liked each item, with a half-life: the best of seven, on the test part.
"""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean
from typing import Any

import duckdb

import cfsql
from benchmarks.harness import THREADS, get_data_path, get_relevance_condition, score_lists

LOGS = ("ml-100k", "online-retail", "movietweetings", "amazon-music", "deskdrop")
_HALF_LIVES = (1, 3, 7, 14, 30, 90, 365)  # days
_WINDOW_SQL = """
    CREATE OR REPLACE TABLE cuts AS SELECT quantile_cont(timestamp, [{0} / 10, ({0} + 1) / 10]) AS cut FROM log;
    CREATE OR REPLACE TABLE past AS FROM log WHERE timestamp <= (SELECT cut[1] FROM cuts);
    CREATE OR REPLACE TABLE relevant AS
    FROM log ANTI JOIN past USING (user_id, item_id)
    WHERE timestamp > (SELECT cut[1] FROM cuts) AND timestamp <= (SELECT cut[2] FROM cuts) AND {1};
    CREATE OR REPLACE TABLE requests AS
    SELECT user_id, count(past.item_id) AS events
    FROM (SELECT DISTINCT user_id FROM relevant) LEFT JOIN past USING (user_id) GROUP BY user_id
"""
_TRENDING_SQL = """
    WITH pairs AS (
        SELECT user_id, item_id, epoch(max(max(timestamp)) OVER () - max(timestamp)) / 86400 AS age, bool_or({1}) AS liked
        FROM past GROUP BY user_id, item_id
    ), trending AS (
        SELECT item_id, row_number() OVER (ORDER BY sum(0.5 ** (age / {0})) DESC, item_id) AS item_rank
        FROM pairs WHERE liked GROUP BY item_id
    )
    SELECT user_id, item_id, row_number() OVER (PARTITION BY user_id ORDER BY item_rank) AS rank
    FROM requests JOIN trending ON item_rank <= events + 10 ANTI JOIN pairs USING (user_id, item_id)
"""


def run() -> Iterator[dict[str, Any]]:
    for name in LOGS:
        scores = _compute_pooled_scores(name)
        row: dict[str, Any] = {"data": name}
        for users in ("known", "new"):
            row[f"{users}_users"] = fmean(scores["default", users])
            row[f"{users}_trending"] = max(fmean(scores[days, users]) for days in _HALF_LIVES)
        yield row


def _compute_pooled_scores(name: str) -> dict[tuple[Any, str], list[float]]:
    """Return each user's nDCG in each window, by contender and by whether the user is known."""
    scores, con = defaultdict(list), duckdb.connect()
    con.read_parquet(str(get_data_path(f"timed/{name}.parquet"))).create("log")
    is_relevant = get_relevance_condition(name)
    for tenths in (7, 8, 9):
        con.execute(_WINDOW_SQL.format(tenths, is_relevant))
        cfsql.train(con, "past", "m", threads=THREADS)
        contenders = {days: _TRENDING_SQL.format(days, is_relevant) for days in _HALF_LIVES}
        for contender, lists in (
            contenders | {"default": "FROM m.recommend_for('requests')"}
        ).items():
            con.execute(f"CREATE OR REPLACE TABLE lists AS {lists}")
            scored = score_lists(con, 10).join(con.table("requests"), "user_id")
            for ndcg, events in scored.select("ndcg, events").fetchall():
                scores[contender, "known" if events else "new"].append(ndcg)
    return scores
