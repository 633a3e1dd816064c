"""Quality with no options, beside the best figure of a grid search over each peer.

The peers' figures are constants: each is the best of its grid, picked on the test part.
"""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import pyarrow

import cfsql
from benchmarks.harness import (
    THREADS,
    compute_ndcg,
    compute_rmse,
    get_split_directory,
    measure_median,
)


class PeerScores(NamedTuple):
    als_ndcg: float  # implicit and irspack, 22 settings, 64 factors
    ease_ndcg: float | None = None  # irspack, 3 settings
    rating_rmse: float | None = None  # Surprise: 8 settings of SVD, and KNNBaseline


TUNED_PEERS = {
    "ml-100k": PeerScores(0.4597, 0.4442, 0.9196),
    "ml-1m": PeerScores(0.2851, 0.2941, 0.8436),
    "movietweetings": PeerScores(0.1313, 0.1428, 1.5189),
    "amazon-music": PeerScores(0.1632, 0.1712, 0.8862),
    "lastfm": PeerScores(0.2160),
    "online-retail": PeerScores(0.1718, 0.2321),
    "gowalla": PeerScores(0.1169),
}


def run() -> list[dict[str, Any]]:
    rows = []
    for name, tuned in TUNED_PEERS.items():
        rows += [
            _evaluate_defaults(name, each, tuned.als_ndcg, tuned.rating_rmse)
            for each in ("auto", "als")
        ]
        if tuned.rating_rmse:
            rows.append(_evaluate_defaults(name, "bpmf", tuned.als_ndcg, tuned.rating_rmse))
        if tuned.ease_ndcg:
            rows.append(_evaluate_defaults(name, "ease", tuned.ease_ndcg, None))
    return rows + [
        evaluate_new_users(name) for name in ("ml-100k", "ml-1m", "lastfm", "amazon-music")
    ]


def _evaluate_defaults(
    name: str, algorithm: str, peer_ndcg: float, peer_rmse: float | None
) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as directory:
        options = {"path": Path(directory, "m.duckdb"), "algorithm": algorithm, "threads": THREADS}
        seconds, model = measure_median(
            lambda: cfsql.train(None, get_split_directory(name) / "train.parquet", **options), 1
        )
        row = {"data": name, "algorithm": algorithm, "seconds": seconds, "peer_ndcg": peer_ndcg}
        row["ndcg"] = compute_ndcg(model.recommend_all().to_arrow_table(), name)
        if peer_rmse:
            test = model.con.read_parquet(str(get_split_directory(name) / "test.parquet"))
            row |= {
                "peer_rmse": peer_rmse,
                "rmse": compute_rmse(model.predict_for(test).to_arrow_table(), name),
            }
    return row


def evaluate_new_users(name: str, count: int = 300) -> dict[str, Any]:
    """Return nDCG@10 of up to 1/7 of the users after train, after update, and by recommend_given."""
    con = duckdb.connect()
    con.read_parquet(str(get_split_directory(name) / "train.parquet")).create("ratings")
    user_count = len(con.sql("SELECT DISTINCT user_id FROM ratings"))
    shuffled_users = con.sql(
        "SELECT user_id FROM ratings GROUP BY user_id ORDER BY md5(user_id::VARCHAR)"
    )
    shuffled_users.limit(min(count, user_count // 7)).create("new_users")

    def score_new_users(lists: pyarrow.Table) -> float:
        return compute_ndcg(lists, name, users=con.table("new_users").to_arrow_table())

    options = {"algorithm": "als", "objective": "ranking"}
    retrained = cfsql.train(con, "ratings", "retrained", **options)
    model = cfsql.train(con, "FROM ratings ANTI JOIN new_users USING (user_id)", "stale", **options)
    histories = "SELECT user_id, list(item_id), list(rating) FROM ratings JOIN new_users USING (user_id) GROUP BY ALL"
    folded_in = [
        {"user_id": user, **row}
        for user, items, values in con.sql(histories).fetchall()
        for row in model.recommend_given(items, values).to_dicts()
    ]
    cfsql.update(model, "FROM ratings SEMI JOIN new_users USING (user_id)")
    return {
        "data": name,
        "retrain": score_new_users(retrained.recommend_for("new_users").to_arrow_table()),
        "update": score_new_users(model.recommend_for("new_users").to_arrow_table()),
        "recommend_given": score_new_users(pyarrow.Table.from_pylist(folded_in)),
    }
