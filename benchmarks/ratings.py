"""Predicting ratings on MovieLens 1M: the time to fit, at each library's defaults, and the RMSE.

Each fit starts from the library's own indexed form of the ratings. cfsql's `als` is timed with
its search for a penalty, and with the penalty given.
"""

from typing import Any

import numpy as np
import pyarrow
import pyarrow.parquet

from benchmarks.harness import compute_rmse, get_split_directory, measure_median, run_isolated
from benchmarks.trial import open_trial

SPLIT_NAME = "ml-1m"


def run() -> list[dict[str, Any]]:
    return [
        run_isolated(_measure_surprise),
        run_isolated(_measure_lenskit),
        run_isolated(_measure_cfsql, "cfsql als", {"algorithm": "als"}),
        run_isolated(
            _measure_cfsql, "cfsql als, penalty given", {"algorithm": "als", "regularization": 7.5}
        ),
        run_isolated(_measure_myfm),
        run_isolated(_measure_cfsql, "cfsql bpmf", {"algorithm": "bpmf"}),
    ]


def _read_frames() -> tuple[Any, Any]:
    train, test = (
        pyarrow.parquet.read_table(get_split_directory(SPLIT_NAME) / f"{part}.parquet")
        for part in ("train", "test")
    )
    return train.to_pandas(), test.to_pandas()


def _build_row(contender: str, seconds: float, test: Any, predicted: Any) -> dict[str, Any]:
    predictions = pyarrow.table(test.assign(predicted=np.clip(predicted, 1, 5)))
    return {
        "contender": contender,
        "seconds": seconds,
        "rmse": compute_rmse(predictions, SPLIT_NAME),
    }


def _measure_cfsql(contender: str, options: dict[str, Any]) -> dict[str, Any]:
    with open_trial(SPLIT_NAME) as trial:
        repeats = {"repeats": 1} if options["algorithm"] == "bpmf" else {}
        seconds, manifest = measure_median(
            lambda: trial.fit(objective="rating", **options), **repeats
        )
        model = trial.open_model(manifest)
        test = model.con.read_parquet(str(get_split_directory(SPLIT_NAME) / "test.parquet"))
        error = compute_rmse(model.predict_for(test).to_arrow_table(), SPLIT_NAME)
    return {"contender": contender, "seconds": seconds, "rmse": error}


def _measure_surprise() -> dict[str, Any]:
    import surprise

    train, test = _read_frames()
    ratings = surprise.Dataset.load_from_df(train, surprise.Reader()).build_full_trainset()
    seconds, model = measure_median(lambda: surprise.SVD(random_state=0).fit(ratings))
    predicted = [model.predict(*pair).est for pair in zip(test.user_id, test.item_id, strict=True)]
    return _build_row("Surprise SVD", seconds, test, predicted)


def _measure_lenskit() -> dict[str, Any]:
    from lenskit.als import BiasedMFScorer
    from lenskit.data import ItemList, from_interactions_df

    train, test = _read_frames()
    ratings = from_interactions_df(train)

    def fit() -> Any:
        scorer = BiasedMFScorer()
        scorer.train(ratings)
        return scorer

    seconds, scorer = measure_median(fit)
    predicted = test.groupby("user_id").item_id.transform(
        lambda items: scorer(items.name, ItemList(item_ids=items.to_numpy())).scores()
    )
    return _build_row("LensKit BiasedMF", seconds, test, predicted.fillna(train.rating.mean()))


def _measure_myfm() -> dict[str, Any]:
    """Time Gibbs sampling at the rank and the number of sweeps of bpmf, on user and item ids."""
    import myfm
    from sklearn.preprocessing import OneHotEncoder

    train, test = _read_frames()
    ids = ["user_id", "item_id"]
    encoder = OneHotEncoder(handle_unknown="ignore").fit(train[ids])
    features, groups = (
        encoder.transform(train[ids]),
        [len(values) for values in encoder.categories_],
    )
    model = myfm.MyFMRegressor(rank=32)
    options = {"n_iter": 200, "n_kept_samples": 180, "group_shapes": groups}
    seconds, _ = measure_median(lambda: model.fit(features, train.rating.to_numpy(), **options), 1)
    return _build_row("myfm", seconds, test, model.predict(encoder.transform(test[ids])))
