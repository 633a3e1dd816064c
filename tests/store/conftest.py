import duckdb
import pytest


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def write_batch(tmp_path):
    """Return a function that writes rows to a new CSV file and returns its path."""

    def write(*rows, header="user,item,rating"):
        path = tmp_path / f"batch{len(list(tmp_path.glob('*.csv')))}.csv"
        path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]), newline="")
        return path

    return write


@pytest.fixture(scope="session")
def read_with_duckdb():
    """Return a function that reads a store's rows with a Parquet glob, without cfsql."""
    with duckdb.connect() as con:
        query = "SELECT user_id, item_id, rating FROM read_parquet(?)"
        yield lambda store: con.execute(query, [f"{store}/*.parquet"]).fetchall()
