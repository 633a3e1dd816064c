"""The files under sql/algorithms/knn give on Spark what they give on DuckDB."""

import numpy as np
import pytest

from tests.spark.support import assert_same_rows, fetch_internal_table, read_exports

pytestmark = pytest.mark.slow


def assert_same_similarities(dataset, model):
    for table in ("neighbors", "candidates"):
        # Subject, neighbor and similarity.
        actual, expected = (
            np.array([row[:3] for row in rows])
            for rows in (dataset.fetch_table(table), fetch_internal_table(model, table))
        )
        assert len(expected) > 100
        assert actual == pytest.approx(expected, abs=1e-9, rel=0)


@pytest.mark.parametrize(
    "options",
    [
        {"algorithm": "user-knn", "preset": "textbook"},
        {"algorithm": "item-knn", "similarity": "cosine", "impute": "user-mean", "hub_size": 9},
    ],
    ids=["pearson", "imputed"],
)
def test_similarities_match_duckdb(dataset, options):
    dataset.fit_on_spark(**options)
    assert_same_similarities(dataset, dataset.train_locally(**options))


@pytest.mark.parametrize(
    "options",
    [
        {
            "algorithm": "item-knn",
            "similarity": "jaccard",
            "neighborhood": "random",
            "neighbors": 4,
        },
        {"algorithm": "user-knn", "clusters": 3, "neighbors": 2},
    ],
    ids=["jaccard", "clusters"],
)
def test_similarities_and_exports_match_duckdb(dataset, monkeypatch, tmp_path, options):
    from cfsql.spark.export import export_parquet
    from cfsql.spark.filesystem import HadoopPath

    monkeypatch.setattr("cfsql.algorithms.knn.training.KMEANS_ROUNDS", 2)
    manifest, model = dataset.fit_on_spark(**options), dataset.train_locally(**options)
    assert_same_similarities(dataset, model)

    export_parquet(
        dataset.cluster, manifest, 28, HadoopPath(dataset.cluster.session, tmp_path.as_uri())
    )

    exports = read_exports(tmp_path)
    assert set(exports) == {"neighbors", "recommendations", "info"}
    assert_same_rows(exports["neighbors"], model.view("neighbors"))
    assert_same_rows(exports["recommendations"], model.recommend_all(n=28), 1e-6)
    assert exports["recommendations"].filter("method = 'popular'").fetchall()
