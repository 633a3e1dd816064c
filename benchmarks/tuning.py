"""Time to quality: the default, beside irspack's own Optuna search of ALS with 20 trials.

Both run once, from train.parquet to each user's top 10. irspack searches its default space, up to 300
factors, by nDCG@10 on a tenth of the training pairs, and then fits all of them. It reads (user,
item) pairs; cfsql reads the ratings too, and also fits the model that predicts them.
"""

import io
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import duckdb
import pyarrow

import cfsql
from benchmarks import peers
from benchmarks.harness import THREADS, compute_ndcg, get_split_directory, measure_median


def run() -> Iterator[dict[str, Any]]:
    for name in ("ml-100k", "amazon-music", "lastfm", "movietweetings", "online-retail", "ml-1m"):
        row: dict[str, Any] = {"data": name}
        for contender, job in (("irspack", _run_irspack), ("cfsql", _run_cfsql)):
            source = get_split_directory(name) / "train.parquet"
            seconds, lists = measure_median(lambda job=job, source=source: job(source), 1)
            row |= {f"{contender}_seconds": seconds, f"{contender}_ndcg": compute_ndcg(lists, name)}
        yield row


def _run_cfsql(source: Path) -> pyarrow.Table:
    model = cfsql.train(duckdb.connect(), source, "m", threads=THREADS)
    return model.recommend_all().to_arrow_table()


def _run_irspack(source: Path) -> pyarrow.Table:
    import optuna
    from irspack import Evaluator, IALSRecommender, rowwise_train_test_split

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    matrix = peers.read_matrix(source)
    training, validation = rowwise_train_test_split(matrix.seen, test_ratio=0.1, random_state=0)
    evaluator = Evaluator(validation, cutoff=10, target_metric="ndcg", n_threads=THREADS)
    with redirect_stdout(io.StringIO()):  # its progress bars
        best, _ = IALSRecommender.tune(training, evaluator, n_trials=20, tuning_random_seed=0)
        model = IALSRecommender(matrix.seen, **best | {"n_threads": THREADS}).learn()
    return peers.recommend_top_10("irspack", model, matrix, THREADS)
