"""Defaults against tuned peers on public splits. docs/benchmarks.md has the method."""

import pytest

import cfsql
from benchmarks.harness import compute_ndcg, compute_rmse, get_split_directory
from benchmarks.quality import TUNED_PEERS, evaluate_new_users

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("real_data")]


def evaluate_algorithm(name, algorithm, directory, **options):
    with cfsql.train(
        None,
        get_split_directory(name) / "train.parquet",
        path=directory / "m.duckdb",
        algorithm=algorithm,
        **options,
    ) as model:
        lists = model.recommend_all().to_arrow_table()
        if model.info()["feedback"] != "explicit":
            return compute_ndcg(lists, name), None
        test = model.con.read_parquet(str(get_split_directory(name) / "test.parquet"))
        return compute_ndcg(lists, name), compute_rmse(
            model.predict_for(test).to_arrow_table(), name
        )


# Dense ratings, sparse ratings and counts.
@pytest.mark.parametrize("name", ["ml-100k", "amazon-music", "lastfm"])
def test_als_with_no_options_matches_tuned_peers(name, tmp_path):
    ndcg, rmse = evaluate_algorithm(name, "als", tmp_path)
    assert ndcg >= 0.98 * TUNED_PEERS[name].als_ndcg
    assert rmse is None or rmse <= 1.003 * TUNED_PEERS[name].rating_rmse


def test_bpmf_meets_its_rmse_target(tmp_path):
    assert evaluate_algorithm("ml-100k", "bpmf", tmp_path, objective="rating")[1] <= 0.9


@pytest.mark.parametrize("name", ["ml-100k", "online-retail"])
def test_ease_with_no_options_matches_tuned_ease(name, tmp_path):
    assert evaluate_algorithm(name, "ease", tmp_path)[0] >= TUNED_PEERS[name].ease_ndcg


def test_update_and_fold_in_nearly_match_retraining():
    row = evaluate_new_users("ml-100k")
    assert row["update"] >= 0.95 * row["retrain"]
    assert row["recommend_given"] >= 0.9 * row["retrain"]
