"""The neighborhood methods: beside Surprise and LensKit, in serving, and at scale.

Each contender runs in a new process, and is timed once from train.parquet to a rating for every
pair of MovieLens 1M's test part; cfsql's time includes writing the model file. cfsql runs once
with its own defaults, and once with each peer's formula, 40 neighbors and, like it, no lists:
    Surprise's KNNWithMeans: Pearson, mean-centered, unshrunk
    LensKit's scorers:       cosine of mean-centered ratings, unshrunk
The end-to-end commands alternate: a script with Surprise's item kNN, and `cfsql train` then `predict`.
Serving is the median time of one user's top 10 from the model file, over different users, as a
multiple of `SELECT 1` on the same connection. Scale is item-knn on 10M synthetic ratings in 2 GB.
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pyarrow
import pyarrow.parquet

from benchmarks.harness import (
    CFSQL,
    THREADS,
    compute_rmse,
    get_split_directory,
    measure_command_seconds,
    measure_interleaved,
    measure_median,
    read_peak_mb,
    run_isolated,
)

SPLIT = "ml-1m"
_CLASSIC = {"center": "mean", "neighbors": 40, "shrinkage": 0, "min_overlap": 1, "shortlist": 0}
SETTINGS = {
    "as Surprise": {"similarity": "pearson", **_CLASSIC},
    "as LensKit": {"similarity": "cosine", **_CLASSIC},
    "defaults": {},
}


def _build_row(contender: str, entity_type: str, start: float, fit_end: float, predictions) -> dict:
    end, peak = time.perf_counter(), read_peak_mb()
    return {
        "task": f"{entity_type}-knn, fit and predict",
        "contender": contender,
        "fit_seconds": fit_end - start,
        "seconds": end - start,
        "rmse": compute_rmse(predictions, SPLIT),
        "peak_mb": peak,
    }


def _read_frames():
    return (
        pyarrow.parquet.read_table(get_split_directory(SPLIT) / f"{part}.parquet").to_pandas()
        for part in ("train", "test")
    )


def _train(directory: str, name: str, entity_type: str, **options):
    import cfsql

    source, path = get_split_directory(name) / "train.parquet", Path(directory, "knn.duckdb")
    return cfsql.train(
        None, source, path=path, algorithm=f"{entity_type}-knn", threads=THREADS, **options
    )


def measure_cfsql(entity_type: str, setting: str) -> dict:
    with tempfile.TemporaryDirectory() as directory:
        start = time.perf_counter()
        with _train(directory, SPLIT, entity_type, **SETTINGS[setting]) as model:
            fit_end = time.perf_counter()
            pairs = model.con.read_parquet(str(get_split_directory(SPLIT) / "test.parquet"))
            predictions = model.predict_for(pairs.select("user_id, item_id")).to_arrow_table()
            return _build_row(f"cfsql, {setting}", entity_type, start, fit_end, predictions)


def measure_surprise(entity_type: str) -> dict:
    from surprise import Dataset, KNNWithMeans, Reader

    start = time.perf_counter()
    train, test = _read_frames()
    reader = Reader(rating_scale=(train.rating.min(), train.rating.max()))
    ratings = Dataset.load_from_df(train[["user_id", "item_id", "rating"]], reader)
    similarity = {"name": "pearson", "user_based": entity_type == "user"}
    model = KNNWithMeans(k=40, sim_options=similarity, verbose=False)
    model.fit(ratings.build_full_trainset())
    fit_end = time.perf_counter()
    pairs = test[["user_id", "item_id"]]
    predicted = [model.predict(*pair).est for pair in pairs.itertuples(index=False)]
    predictions = pyarrow.table(pairs.assign(predicted=predicted))
    return _build_row("Surprise", entity_type, start, fit_end, predictions)


def measure_lenskit(entity_type: str) -> dict:
    from lenskit import batch
    from lenskit.data import ItemListCollection, from_interactions_df
    from lenskit.knn import ItemKNNScorer, UserKNNScorer
    from lenskit.pipeline import predict_pipeline

    start = time.perf_counter()
    train, test = _read_frames()
    pipeline = predict_pipeline(
        (UserKNNScorer if entity_type == "user" else ItemKNNScorer)(max_nbrs=40)
    )
    pipeline.train(from_interactions_df(train))
    fit_end = time.perf_counter()
    pairs = ItemListCollection.from_df(test[["user_id", "item_id"]], "user_id")
    scored = batch.predict(pipeline, pairs, n_jobs=1).to_df()  # its kernels use every thread
    predictions = pyarrow.table(scored.rename(columns={"score": "predicted"}))
    return _build_row("LensKit", entity_type, start, fit_end, predictions)


def measure_commands() -> list[dict]:
    train, test = (get_split_directory(SPLIT) / f"{part}.parquet" for part in ("train", "test"))
    script = "from benchmarks.knn import measure_surprise; measure_surprise('item')"
    with tempfile.TemporaryDirectory() as directory:
        model, output = Path(directory, "knn.duckdb"), Path(directory, "predictions.parquet")
        commands = (
            ["train", train, model, "--algorithm", "item-knn"],
            ["predict", model, "--pairs", test, "--output", output],
        )
        times = measure_interleaved(
            {
                "Surprise": lambda: measure_command_seconds(sys.executable, "-c", script),
                "cfsql, defaults": lambda: sum(
                    measure_command_seconds(*CFSQL, *each) for each in commands
                ),
            }
        )
    task = "item-knn, end to end"
    return [{"task": task, "contender": name, "seconds": each} for name, each in times.items()]


def measure_serving(entity_type: str) -> dict:
    with tempfile.TemporaryDirectory() as directory, _train(directory, SPLIT, entity_type) as model:
        users = [user for (user,) in model.view("users").select("user_id").fetchall()][::30]
        calls = (f"FROM {model.name}.recommend({user})" for user in users)
        seconds, _ = measure_median(lambda: model.con.execute(next(calls)).fetchall(), len(users))
        baseline_seconds, _ = measure_median(
            lambda: model.con.execute("SELECT 1").fetchall(), len(users)
        )
    return {
        "task": f"{entity_type}-knn, one user's top 10",
        "contender": "cfsql, defaults",
        "seconds": seconds,
        "times_select_1": seconds / baseline_seconds,
    }


def measure_large_fit() -> dict:
    with tempfile.TemporaryDirectory() as directory:
        seconds, model = measure_median(
            lambda: _train(directory, "10m", "item", memory_limit="2GB"), repeats=1
        )
        model.close()
    return {"task": "item-knn, fit 10M ratings", "contender": "cfsql, 2GB", "seconds": seconds}


def run() -> Iterator[dict]:
    for entity_type in ("user", "item"):
        yield from (run_isolated(peer, entity_type) for peer in (measure_surprise, measure_lenskit))
        yield from (run_isolated(measure_cfsql, entity_type, setting) for setting in SETTINGS)
        yield run_isolated(measure_serving, entity_type)
    yield from measure_commands()
    get_split_directory(
        "10m"
    )  # generated here, so that generating it is neither timed nor measured
    yield run_isolated(measure_large_fit)
