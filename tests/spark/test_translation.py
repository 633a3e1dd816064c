"""Translated SQL gives the same results on both engines, and any other SQL is rejected."""

import duckdb
import pytest

from cfsql import CfsqlError
from cfsql.db.templates import format_literal, render_sql
from cfsql.sources.value_formats import detect_time_unit
from cfsql.spark.translate import translate_query

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "query",
    [
        "SELECT list(x ORDER BY y) FROM t",
        "SELECT no_such_function(x) FROM t",
        "SELECT model.weight(x) FROM t",
        "SELECT * EXCLUDE (x) FROM t",
        "SELECT x FROM t UNION ALL BY NAME SELECT y FROM t",
        "SELECT CAST(x AS HUGEINT) FROM t",
        "SELECT try_strptime(x, '%d/%m') FROM t",
        "SELECT x // 2 FROM t",
    ],
)
def test_sql_without_spark_equivalent_is_rejected(query):
    with pytest.raises(CfsqlError, match="no known equivalent on Spark"):
        translate_query(query)


def assert_same_result(cluster, query):
    assert [tuple(row) for row in cluster.build_frame(query).collect()] == duckdb.sql(
        query
    ).fetchall()


def test_rewritten_expressions_match_duckdb(dataset):
    expressions = [
        "CAST(2.5e0 AS INTEGER)",
        "CAST(-3.7e0 AS BIGINT)",
        "CAST(9007199254740993 AS BIGINT)",
        "list_contains([1, NULL], 2)",
        "epoch(CAST('2024-01-31 09:30:00.25' AS TIMESTAMP))",
        "7 / 2",
        "(-7 * 2147483648 + 5) >> 31",
        "(-7 * 2147483648 + 5) & 2147483647",
        format_literal("it's \\n ${java.home} `x` y"),
    ]
    assert_same_result(dataset.cluster, f"SELECT {', '.join(expressions)}")


@pytest.mark.parametrize(
    "number", [20240131, 20240131093000, 45322.5, 1706693400, 1706693400123, 1706693400123456]
)
def test_numeric_times_match_duckdb(dataset, number):
    cells = {"cells": f"SELECT {format_literal(float(number))} AS time_number"}
    query = render_sql(
        "sources/values/numeric_times.sql", tables=cells, unit=detect_time_unit(number, number)
    )
    assert_same_result(dataset.cluster, query)
