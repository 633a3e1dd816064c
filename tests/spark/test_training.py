"""Training on Spark through the public API, into a model or a Parquet export."""

import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from math import sumprod

import duckdb
import pyarrow
import pyarrow.parquet
import pytest

import cfsql
from cfsql import CfsqlError
from tests.spark.support import assert_same_rows, read_exports
from tests.support import CFSQL, ROOT, make_catalog, make_clustered_ratings

pytestmark = pytest.mark.slow


def test_spark_table_of_orders_gives_same_model_as_local_training(spark, large_data_plans):
    start = datetime(2024, 1, 1, 0, 0, 0, 250000, UTC)
    rows = [
        (f"c{user}", f"${{p{item}}}'\\", rating - 2, start + timedelta(hours=7 * index))
        for index, (user, item, rating) in enumerate(
            zip(*make_clustered_ratings().to_pydict().values(), strict=True)
        )
    ]
    rows += [
        *rows[:40],
        (None, "p1", 1.0, start),
        (" ", "p1", 1.0, start),
        ("c1", "p1", None, start),
    ]
    names = ["Customer ID", "SKU", "Quantity", "Invoice.Date"]
    orders = pyarrow.table(list(zip(*rows, strict=True)), names=names)
    spark.createDataFrame(orders).createOrReplaceTempView("orders")
    con = duckdb.connect()
    options = {"algorithm": "item-knn", "half_life": 30, "exclude_item": "${p2}'\\"}
    expected = cfsql.train(con, orders, "expected", **options)
    model = cfsql.train(con, "orders", "actual", spark=spark, **options)

    assert model.manifest.statistics == expected.manifest.statistics
    assert model.manifest.statistics.feedback == "implicit"
    for view in ("ratings", "items", "neighbors"):
        assert_same_rows(model.view(view), expected.view(view))
    assert_same_rows(model.recommend_all(n=5), expected.recommend_all(n=5), 1e-6)
    assert [table.name for table in spark.catalog.listTables()] == ["orders"]
    assert spark.conf.get("spark.sql.session.timeZone") == "Asia/Tokyo"


def test_last_rating_of_last_distinct_file_applies(spark, tmp_path):
    files = [tmp_path / name for name in ("z [1]+%20.parquet", "a.parquet", "copy.parquet")]
    for file, ratings in zip(
        files, ([1.0, 2.0, 5.0], [3.0, 4.0, 9.0], [1.0, 2.0, 5.0]), strict=True
    ):
        rows = {"user": [1, 1, 2], "item": [7, 7, 8], "stars": ratings}
        pyarrow.parquet.write_table(pyarrow.table(rows), file)
    model = cfsql.train(duckdb.connect(), files, spark=spark, algorithm="popular", missing=9)
    ratings_view = model.view("ratings").select("user_id, item_id, rating, events").order("1")
    assert ratings_view.fetchall() == [(1, 7, 4.0, 4), (2, 8, 5.0, 1)]


def test_export_matches_local_model(spark, cli, text_ratings, unquantized_vectors, tmp_path):
    items = tmp_path / "items.parquet"  # two of its items are unrated, and can only fill lists
    pyarrow.parquet.write_table(make_catalog([f"i{n}" for n in range(1, 43)]), items)
    options = {"factors": 4, "iterations": 1, "regularization": 1, "rating_regularization": 2}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    flags += ["--spark", spark.sparkContext.master, "--output-parquet", "out", "--top-n", 28]
    cli("train", text_ratings, "--items", items, *flags)

    # An export has no predicted vectors, so it matches a model whose items have no attributes.
    item_ids = pyarrow.parquet.read_table(items, columns=["item_id"])
    model = cfsql.train(duckdb.connect(), text_ratings, items=item_ids, algorithm="als", **options)
    exports = read_exports(tmp_path / "out")
    assert (tmp_path / "out/_SUCCESS").exists()
    assert set(exports) == {
        *("user_factors", "item_factors", "user_rating_factors", "item_rating_factors"),
        *("recommendations", "info"),
    }
    assert_same_rows(exports["recommendations"], model.recommend_all(n=28), 1e-4)
    assert exports["recommendations"].filter("method = 'popular'").fetchall()
    (info,) = exports["info"].to_dicts()
    user_vector = dict(exports["user_rating_factors"].fetchall())["u1"]
    item_vector = dict(exports["item_rating_factors"].fetchall())["i1"]
    predicted = info["mean_rating"] + info["rating_spread"] * sumprod(user_vector, item_vector)
    assert min(predicted, 5) == pytest.approx(model.predict("u1", "i1"), abs=1e-3)


def test_sample_fitter_has_complete_histories_of_some_users(dataset, monkeypatch):
    from cfsql.training.spark import open_sample_fitter

    statistics = dataset.context.statistics
    monkeypatch.setattr("cfsql.spark.cluster.MAX_SAMPLE_ROWS", statistics.rating_count // 3)
    with open_sample_fitter(dataset.cluster, statistics, dataset.interactions, None) as fitter:
        sampled = fitter.context.workspace.con.sql("SELECT user_id, ratings FROM users").fetchall()
    assert 0.15 < len(sampled) / statistics.user_count < 0.55
    assert set(sampled) < {(user, count) for _, user, count, *_ in dataset.fetch_table("users")}


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"who": [1], "item": [1]}, {}, "no user column"),
        ({"user": [1.5], "item": [1]}, {}, "IDs must be integers or text"),
        ({"user": [1], "item": [1], "rating": ["good"]}, {}, "every value of rating as a rating"),
        ({"user": [1], "item": [1], "date": ["31/01/24"]}, {}, "every value of date as a time"),
        ({"user": [1], "item": [1], "rating": [float("nan")]}, {}, "has no row with"),
        ({"user": range(201), "item": [1] * 201, "stars": [4, 5] * 100 + [45]}, {}, "far off"),
        ({"user": [1], "item": [1]}, {"wide": True}, "wide= cannot be used with spark="),
        ({"user": [1], "item": [1]}, {"output_parquet": "."}, "is not empty"),
    ],
)
def test_invalid_parquet_is_rejected(spark, tmp_path, monkeypatch, columns, options, message):
    monkeypatch.chdir(tmp_path)
    pyarrow.parquet.write_table(pyarrow.table(columns), "rows.parquet")
    with pytest.raises(CfsqlError, match=message):
        cfsql.train(duckdb.connect(), "rows.parquet", spark=spark, **options)
    assert os.listdir() == ["rows.parquet"]  # noqa: PTH208


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (ROOT / "data/ratings.csv", "is not Parquet"),
        ("no_such_table", "no file or Spark table"),
        ("file:///no/such/folder", "Spark cannot read the source"),
        (make_clustered_ratings(), "Spark cannot read a Table"),
    ],
)
def test_unreadable_source_is_rejected(spark, source, message):
    with pytest.raises(CfsqlError, match=message):
        cfsql.train(duckdb.connect(), source, spark=spark)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"spark": "local", "algorithm": "bpmf"}, "bpmf does not run on Spark"),
        ({"spark": "local", "algorithm": "auto", "output_parquet": "out"}, "algorithm='als'"),
        ({"spark": "local", "guard": True}, "guard=True validates on one machine"),
        ({"spark": "local", "algorithm": "sequence"}, "sequence does not run on Spark"),
        ({"spark": "local", "algorithm": "item-knn", "plan": "join"}, "not of item-knn"),
        ({"spark": "local", "top_n": 5}, "requires output_parquet="),
        ({"plan": "join"}, "plan= requires spark="),
        ({"output_parquet": "out"}, "output_parquet= requires spark="),
    ],
)
def test_unsupported_options_are_rejected(options, message):
    with pytest.raises(CfsqlError, match=message):
        cfsql.train(duckdb.connect(), make_clustered_ratings(), **options)


def test_invalid_or_conflicting_master_is_rejected(spark):
    from cfsql.spark.cluster import start_session

    with pytest.raises(CfsqlError, match="takes a master URL, not 'cluster'"):
        start_session("cluster", 1 << 30)
    with pytest.raises(CfsqlError, match=r"running on local\[2]"):
        cfsql.train(duckdb.connect(), "rows.parquet", spark="local[1]")


def test_missing_extra_is_reported(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark", None)
    with pytest.raises(CfsqlError, match="extra 'spark'"):
        cfsql.train(duckdb.connect(), "rows.parquet", spark="local")


def test_missing_java_is_reported(spark, text_ratings, tmp_path):
    command = [*CFSQL, "train", text_ratings, tmp_path / "m.duckdb", "--spark", "local"]
    process = subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert process.returncode == 1
    assert "Spark needs Java" in process.stderr
    assert len(process.stderr.splitlines()) == 2


def test_local_training_does_not_import_pyspark(text_ratings, tmp_path):
    command = [sys.executable, "-X", "importtime", *CFSQL[1:], "train", text_ratings, "m.duckdb"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "cfsql.spark\n" in process.stderr
    assert "pyspark" not in process.stderr
