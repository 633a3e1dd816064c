"""The default algorithm on Spark, and the handling of sessions and URLs."""

from concurrent.futures import ThreadPoolExecutor

import duckdb
import numpy as np
import pytest

import cfsql
from tests.spark.support import assert_same_rows, fetch_internal_table
from tests.support import ROOT

pytestmark = pytest.mark.slow


def assert_similar_lists(actual, expected):
    """The blend's weights amplify rounding errors in the vectors, so a few items may differ."""
    actual_pairs, expected_pairs = (
        set(model.recommend_all().select("#1, #2").fetchall()) for model in (actual, expected)
    )
    assert actual.info()["algorithm"] == "auto" and actual.info()["shortlist"] == "100"
    assert "sequence" in actual.info()["weights"]
    assert len(actual_pairs & expected_pairs) >= 0.97 * len(expected_pairs)


def list_internal_columns(model):
    columns = model.con.sql(
        "SELECT table_name, column_name, data_type FROM duckdb_columns()"
        f" WHERE schema_name = '{model.name}'"
    )
    return sorted(
        (table.replace(model.manifest.build_tag, ""), *column)
        for table, *column in columns.fetchall()
    )


def compute_ranking_scores(model):
    users, items = (
        np.array([vector for _, vector in fetch_internal_table(model, name)])
        for name in ("user_factors", "item_factors")
    )
    return users @ items.T


def test_default_model_matches_local_training(spark, tmp_path, monkeypatch, caplog):
    # On Spark, auto predicts ratings as als does. On one machine it does so only at other sizes.
    monkeypatch.setattr("cfsql.algorithms.auto._SAMPLED_RATING_COUNTS", range(0))
    con, source = duckdb.connect(), tmp_path / "ratings.parquet"
    con.read_csv(str(ROOT / "data/ratings.csv")).write_parquet(str(source))
    films = con.read_csv(str(ROOT / "data/films.csv"))
    items = films.select("*, DATE '2023-01-01' + CAST(item_id AS INTEGER) AS date_added")
    options = {"items": items, "exclude_item": ["3", "tpyo"], "iterations": 1}
    expected = cfsql.train(con, source, "expected", **options)
    caplog.clear()
    actual = cfsql.train(con, source, "actual", spark=spark, **options)

    assert [line for line in caplog.messages if "matches no item" in line] == [
        "exclude_item= 'tpyo' matches no item in the source."
    ]
    assert actual.manifest.read_config["item_time_column"]["name"] == "date_added"
    assert_similar_lists(actual, expected)
    for field in (
        "options",
        "inferred_options",
        "statistics",
        "id_types",
        "read_config",
        "cold_start",
    ):
        assert getattr(actual.manifest, field) == getattr(expected.manifest, field)
    assert list_internal_columns(actual) == list_internal_columns(expected)
    for view in ("ratings", "users", "items"):
        assert_same_rows(actual.view(view), expected.view(view))
    con.execute("""
        CREATE TABLE pairs AS SELECT user_id, item_id FROM expected.users, expected.items
        WHERE (user_id + item_id) % 20 = 0
    """)
    assert_same_rows(actual.predict_for("pairs"), expected.predict_for("pairs"), 1e-3)
    np.testing.assert_allclose(*map(compute_ranking_scores, (actual, expected)), atol=1e-3)
    assert actual.manifest.batch_fingerprints  # hashes of bytes; one machine hashes rows
    assert cfsql.update("actual", source, con=con) == 0


def test_default_lists_with_event_types_and_order_match_local_training(spark, tmp_path):
    con, source = duckdb.connect(), tmp_path / "events.parquet"
    con.sql(f"""
        SELECT
            user_id, item_id, if(rating > 4, 'purchase', 'view') AS event,
            rank() OVER (PARTITION BY user_id ORDER BY timestamp) AS visit
        FROM '{ROOT}/data/ratings.csv'
        WHERE user_id % 3 = 0
    """).write_parquet(str(source))
    options = {"order_col": "visit", "items": ROOT / "data/films.csv", "exclude_item": [3]}
    options |= {"iterations": 1, "regularization": 10}

    actual = cfsql.train(con, source, "actual", spark=spark, **options)

    assert_similar_lists(actual, cfsql.train(con, source, "expected", **options))


def test_cluster_inherits_storage_keys_of_caller_session(spark):
    from cfsql.db.connection import RuntimeOptions
    from cfsql.db.workspace import open_workspace
    from cfsql.spark.cluster import open_cluster

    spark.conf.set("fs.example.key", "k")
    with (
        open_workspace(RuntimeOptions()) as workspace,
        open_cluster(workspace, spark, None) as cluster,
    ):
        hadoop = cluster.session._jsparkSession.sessionState().newHadoopConf()
        assert hadoop.get("fs.example.key") == "k"
    spark.conf.unset("fs.example.key")


def test_training_in_another_thread_does_not_stop_session(spark, text_ratings):
    def train():
        return cfsql.train(duckdb.connect(), text_ratings, spark="local[1]")

    with ThreadPoolExecutor(1) as pool, pytest.raises(cfsql.CfsqlError, match="running on"):
        pool.submit(train).result()
    assert spark.range(3).count() == 3


def test_url_without_host_is_recognized():
    pytest.importorskip("pyspark")
    from cfsql.spark.filesystem import convert_to_url, is_url

    assert [convert_to_url(url) for url in ("dbfs:/x", "hdfs:/x")] == ["dbfs:/x", "hdfs:/x"]
    assert not any(map(is_url, ["C:/x", "logs/10:30/x"]))
