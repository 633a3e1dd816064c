"""Opening Spark sources by path and URL, and the resource limits of a task."""

import shutil

import pyarrow.parquet
import pytest

from cfsql import CfsqlError
from cfsql.db.connection import RuntimeOptions, read_limits
from cfsql.db.workspace import open_workspace
from cfsql.sources import ReadOptions
from cfsql.sources.store_format import COMMITTED_DIRECTORY, LOCK_FILE

pytest.importorskip("pyspark")
pytestmark = pytest.mark.slow


def open_with_defaults(cluster, source):
    from cfsql.spark.source import open_source

    return open_source(cluster, source, ReadOptions())


def test_partition_keys_fill_only_missing_columns_below_the_root(cluster, tmp_path):
    root = tmp_path / "region=eu" / "log"
    for user_id, item_directory in enumerate(["7", "__HIVE_DEFAULT_PARTITION__", "9"]):
        (directory := root / "user_id=99" / f"item_id={item_directory}").mkdir(parents=True)
        pyarrow.parquet.write_table(pyarrow.table({"user_id": [user_id]}), directory / "0.parquet")

    source = open_with_defaults(cluster, root)

    assert source.column_names == ["user_id", "item_id"]
    assert sorted(row[:2] for row in source.rows.collect()) == [(0, 7), (1, None), (2, 9)]


def test_partition_keys_in_a_url_do_not_overwrite_columns(cluster, tmp_path):
    for directory in (tmp_path / "one/user_id=99", tmp_path / "two/user_id=99/day=1"):
        directory.mkdir(parents=True)
        rows = pyarrow.table({"user_id": [1], "item_id": [2]})
        pyarrow.parquet.write_table(rows, directory / "0.parquet")

    assert open_with_defaults(cluster, f"file://{tmp_path}/one").rows.first()[:2] == (1, 2)
    with pytest.raises(CfsqlError, match="the column user_id, which Spark would overwrite"):
        open_with_defaults(cluster, f"file://{tmp_path}/two")


def test_urls_inside_a_delta_table_are_rejected(cluster, text_ratings, tmp_path):
    table = tmp_path / "data/region=eu"
    for name in ("_delta_log", "day=1"):
        (table / name).mkdir(parents=True)
    file_url = f"file://{shutil.copy(text_ratings, table / 'day=1')}"
    patterns = ["region=eu", "region=eu/day=1", "region=eu/*", "*/day=*/*.parquet", ""]

    for source in [*(f"file://{tmp_path}/data/{pattern}" for pattern in patterns), [file_url] * 2]:
        with pytest.raises(CfsqlError, match="region=eu is a Delta Lake table"):
            open_with_defaults(cluster, source)
    assert open_with_defaults(cluster, file_url).column_names == ["user_id", "item_id", "rating"]


def test_store_at_a_url_has_its_erasure_record(cluster, text_ratings, tmp_path, cli):
    store = tmp_path / "my store"
    cli("load", text_ratings, "--store", store)
    cli("forget", store, "--user", "u3")

    expected = open_with_defaults(cluster, store).erasures
    assert expected.has_erasures
    assert open_with_defaults(cluster, f"file://{store}").erasures == expected


def test_store_with_an_unfinished_swap_is_rejected_by_url(cluster, text_ratings, tmp_path, cli):
    store = tmp_path / "stores/region=eu"
    cli("load", text_ratings, "--store", store)
    outdated_store = shutil.copytree(store, tmp_path / "outdated")
    cli("forget", store, "--user", "u3")
    # The state after a kill between the commit and the renames.
    store.rename(outdated_store / COMMITTED_DIRECTORY)
    outdated_store.rename(store)
    (part,) = store.glob("*.parquet")

    for path in (store, store / "*.parquet", part, store.parent):
        with pytest.raises(CfsqlError, match="region=eu has an unfinished write"):
            open_with_defaults(cluster, f"file://{path}")
    local_rows = open_with_defaults(cluster, store).rows.collect()
    assert {row[0] for row in local_rows} == {f"u{number}" for number in range(1, 61)} - {"u3"}

    (store / COMMITTED_DIRECTORY / LOCK_FILE).unlink()
    cli("forget", store, "--user", "u3")
    url_rows = open_with_defaults(cluster, f"file://{store}").rows.collect()
    assert sorted(row[:3] for row in url_rows) == sorted(row[:3] for row in local_rows)


def test_order_by_with_limit_selects_the_same_rows_on_spark(cluster):
    query = """WITH top AS (
        SELECT x FROM (SELECT unnest([2, NULL, 9, 4]) AS x) AS numbers ORDER BY x ASC LIMIT 2
    ) SELECT x FROM top"""

    assert sorted(row.x for row in cluster.build_frame(query).collect()) == [2, 4]
    with pytest.raises(CfsqlError, match="LIMIT"):
        cluster.build_frame("SELECT 1 AS x LIMIT 1")


def test_memory_limit_is_divided_among_tasks(cluster):
    from cfsql.spark.export import compute_task_resources, get_max_task_memory

    slot_count = cluster.session.sparkContext.defaultParallelism
    with RuntimeOptions().connect() as con:
        core_count, machine_bytes = read_limits(con)

    for max_memory, total_bytes, task_count in [
        (get_max_task_memory(cluster), 2**30, slot_count),
        (None, machine_bytes, core_count),
    ]:
        with open_workspace(compute_task_resources(max_memory)) as workspace:
            assert workspace.threads == 1
            assert workspace.memory_bytes * task_count == pytest.approx(total_bytes / 2, rel=0.03)


@pytest.mark.parametrize(
    ("size", "expected"), [("512", 2**29), ("2g", 2**31), ("64MB", 2**26), ("100b", 100)]
)
def test_parse_spark_size(size, expected):
    from cfsql.spark.export import parse_spark_size

    assert parse_spark_size(size) == expected
