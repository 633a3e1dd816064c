"""A log of views, purchases and returns, whole or in files that overlap."""

from datetime import datetime, timedelta

import duckdb
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

import cfsql
from cfsql import CfsqlError
from tests.evaluation.simulated_sales import make_sales
from tests.spark.support import assert_same_rows, read_exports

pytestmark = pytest.mark.slow


def make_shop_log(count=600):
    """Return events of which every tenth is a return of the preceding purchase."""
    random = np.random.default_rng(0)
    rows = []
    for number in range(count):
        user, item = f"u{random.integers(30)}", f"i{random.integers(25)}"
        event_type = "purchase" if number % 2 == 0 else "view"
        if number % 10 == 9:
            user, item, event_type = rows[-1]["user_id"], rows[-1]["item_id"], "return"
        time = datetime(2024, 1, 1) + timedelta(minutes=97 * number)
        rows.append({"user_id": user, "item_id": item, "event": event_type, "timestamp": time})
    return pyarrow.Table.from_pylist(rows)


def write_parquet(path, rows):
    path.parent.mkdir(exist_ok=True)
    pyarrow.parquet.write_table(rows, path)
    return path


def fetch_events(model):
    events = model.con.sql(
        f"FROM {model.manifest.object_names.get_internal_name('events')} ORDER BY position"
    )
    return events.select("* EXCLUDE (position)").fetchall()


def assert_same_model(actual, expected):
    assert actual.manifest.statistics == expected.manifest.statistics
    assert actual.manifest.event_weights == expected.manifest.event_weights
    assert fetch_events(actual) == fetch_events(expected)
    assert_same_rows(actual.view("ratings"), expected.view("ratings"))
    assert_same_rows(actual.recommend_all(n=25), expected.recommend_all(n=25), 1e-6)


def test_overlapping_files_are_deduplicated_as_in_local_training(spark, tmp_path, caplog):
    con, log = duckdb.connect(), make_shop_log(500)
    # Two events really occurred twice. The first file ends between the copies of the second.
    log = pyarrow.concat_tables([log[:251], log[250:299], log[298:]])
    for index, (start, stop) in enumerate([(0, 300), (200, 400), (300, 502)]):
        write_parquet(tmp_path / f"exports/{index}.parquet", log[start:stop])
    model = cfsql.train(con, tmp_path / "exports", "actual", spark=spark, algorithm="popular")
    assert "already had 200 of its rows" in caplog.text
    assert model.manifest.statistics.max_rejected_count > 0
    assert_same_model(model, cfsql.train(con, log, "expected", algorithm="popular"))

    batch = write_parquet(tmp_path / "batch.parquet", make_shop_log(600)[400:])
    assert [cfsql.update(name, batch, con=con) for name in ("actual", "expected")] == [100, 100]
    model, expected = (cfsql.open_model(name, con) for name in ("actual", "expected"))
    assert len(fetch_events(model)) == len(log) + 100
    assert_same_model(model, expected)


def test_export_from_url_applies_deduplication_trend_and_returns(spark, tmp_path):
    con, purchases = duckdb.connect(), make_sales(trending=True)
    # The latest purchases are of the items that lead every list.
    returns = purchases[-50:]
    log = pyarrow.concat_tables(
        rows.append_column("event", [[event_type] * len(rows)])
        for rows, event_type in [(purchases, "purchase"), (returns, "return")]
    )
    write_parquet(tmp_path / "exports/0.parquet", log[:3900])
    write_parquet(tmp_path / "exports/1.parquet", log[3700:])
    url, output_directory = (tmp_path / "exports").as_uri(), tmp_path / "out"

    cfsql.train(
        None, url, spark=spark, algorithm="popular", output_parquet=output_directory, top_n=5
    )

    expected = cfsql.train(con, log, algorithm="popular")
    assert expected.manifest.statistics.popular_half_life > 0
    assert expected.manifest.statistics.max_rejected_count > 0
    recommendations = read_exports(output_directory)["recommendations"]
    assert_same_rows(recommendations, expected.recommend_all(n=5), 1e-4)


def test_overlap_without_times_is_rejected(spark, tmp_path):
    log = make_shop_log().drop_columns("timestamp")
    files = [write_parquet(tmp_path / f"{end}.parquet", log[:end]) for end in (300, 400)]
    with pytest.raises(CfsqlError, match=r"300 rows of file 2 .* equal rows of the files before"):
        cfsql.train(duckdb.connect(), files, spark=spark, algorithm="popular")
