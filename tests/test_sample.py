import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

DATA = Path(__file__).parents[1] / "data"


def read_item_ids(name):
    with duckdb.connect() as con:
        return {item for (item,) in con.read_csv(DATA / name).select("item_id").fetchall()}


@pytest.mark.slow
def test_the_committed_ratings_are_what_the_script_makes(tmp_path):
    output_path = tmp_path / "ratings.csv"
    subprocess.run([sys.executable, DATA / "make_ratings.py", output_path], check=True)
    assert output_path.read_text().splitlines() == (DATA / "ratings.csv").read_text().splitlines()


def test_every_rated_film_exists_and_every_film_is_rated():
    assert read_item_ids("ratings.csv") == read_item_ids("films.csv")
