"""Comparisons of what Spark computes with what one machine does."""

import duckdb
import pytest


def assert_same_rows(actual, expected, tolerance=1e-9):
    assert (actual.columns, actual.types) == (expected.columns, expected.types)
    actual, expected = (
        sorted(rows.fetchall(), key=lambda row: row[:2]) for rows in (actual, expected)
    )
    assert len(actual) == len(expected) > 0
    for actual_row, expected_row in zip(actual, expected, strict=True):
        if actual_row != expected_row:  # which is much faster than pytest.approx
            assert actual_row == tuple(
                pytest.approx(value, abs=tolerance) if isinstance(value, float) else value
                for value in expected_row
            )


def fetch_internal_table(model, name):
    table = model.manifest.object_names.get_internal_name(name, model.manifest.algorithm)
    return model.con.sql(f"FROM {table} ORDER BY 1, 2").fetchall()


def read_exports(output_directory):
    """Return a relation for each subdirectory that --output-parquet has written."""
    con = duckdb.connect()
    directories = output_directory.glob("[!._]*")
    return {path.name: con.read_parquet(f"{path}/*.parquet") for path in directories}
