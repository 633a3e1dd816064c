"""Five-fold cross-validation of item kNN on MovieLens 100K, each contender one command.

All read the same text file, draw their own random folds, and report RMSE and MAE; start-up counts.
`cfsql compare -k 0` does that same job. Without -k 0 it also ranks every item for every user,
which Surprise does not. Surprise runs its most accurate kNN, one fold after another as is its
default and with the folds spread over all threads, and its quickest kNN too.
"""

import csv
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import duckdb

from benchmarks.harness import CFSQL, THREADS, get_split_directory, measure_median

_SURPRISE_SCRIPT = """
import sys, surprise
from surprise.model_selection import KFold, cross_validate
path, algorithm, similarity, threads = sys.argv[1:]
data = surprise.Dataset.load_from_file(path, surprise.Reader(sep="\\t"))
options = {"name": similarity, "user_based": False}
knn = getattr(surprise, algorithm)(sim_options=options, verbose=False)
scores = cross_validate(knn, data, cv=KFold(5, random_state=0), n_jobs=int(threads))
print("rmse,mae", f"{scores['test_rmse'].mean()},{scores['test_mae'].mean()}", sep="\\n")
"""


def build_commands(ratings: str) -> dict[str, list[str]]:
    cfsql_command = [
        *CFSQL,
        "compare",
        ratings,
        "--algorithm=item-knn",
        "--folds=5",
        f"--threads={THREADS}",
    ]
    surprise_command = [sys.executable, "-c", _SURPRISE_SCRIPT, ratings]
    return {
        "cfsql": [*cfsql_command, "-k", "0"],
        "cfsql, lists too": cfsql_command,
        "Surprise KNNBaseline": [*surprise_command, "KNNBaseline", "pearson_baseline", "1"],
        "Surprise KNNBaseline, n_jobs": [
            *surprise_command,
            "KNNBaseline",
            "pearson_baseline",
            str(THREADS),
        ],
        "Surprise KNNBasic, n_jobs": [*surprise_command, "KNNBasic", "msd", str(THREADS)],
    }


def measure_contender(contender: str, command: list[str]) -> dict[str, Any]:
    seconds, process = measure_median(
        lambda: subprocess.run(command, capture_output=True, text=True, check=True)
    )
    scores = next(csv.DictReader(process.stdout.splitlines()))
    errors = {metric: float(scores[metric]) for metric in ("rmse", "mae")}
    return {"contender": contender, "seconds": seconds, **errors}


def run() -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as directory:
        ratings = str(Path(directory, "ratings.tsv"))
        parts = duckdb.connect().read_parquet(str(get_split_directory("ml-100k") / "*.parquet"))
        parts.select("user_id, item_id, rating").write_csv(ratings, sep="\t", header=False)
        return [measure_contender(*each) for each in build_commands(ratings).items()]
