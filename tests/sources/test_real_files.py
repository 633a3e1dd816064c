"""Public data sets as they are published, against counts computed without cfsql."""

import csv
import gzip

import pytest

from cfsql.sources import ReadOptions, stage_attributes, stage_ratings

pytestmark = pytest.mark.slow


def read_lines(path):
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rt", encoding="latin-1", newline="\n") as file:
        return [line.rstrip("\r\n") for line in file if line.strip()]


def count_rows_with_customer(lines):
    return sum(bool(row["CustomerID"]) for row in csv.DictReader(lines))


def count_rated_jokes(lines):
    return sum(float(cell) != 99 for line in lines for cell in line.split(",")[1:])


def count_nonzero_ratings(lines):
    return sum(not line.endswith('"0"') for line in lines)


def count_rows_below_header(lines):
    return len(lines) - 1


WINDOWS_1252 = {"encoding": "windows-1252"}
JESTER_OPTIONS = {"wide": True, "skip_col": 1, "missing": 99}


@pytest.mark.parametrize(
    ("name", "options", "count_expected_rows", "feedback", "item_type"),
    [
        ("ml-100k/u1.base", {}, len, "explicit", "BIGINT"),
        ("ml-1m/ratings.dat.gz", {}, len, "explicit", "BIGINT"),
        ("movietweetings/ratings.dat", {}, len, "explicit", "VARCHAR"),
        ("amazon-music/rating.txt", {}, len, "explicit", "VARCHAR"),
        ("lastfm/user_artists.dat", {}, count_rows_below_header, "implicit", "BIGINT"),
        ("online-retail/online-retail.csv.gz", {}, count_rows_with_customer, "implicit", "VARCHAR"),
        ("jester/jester-data-1.csv.gz", JESTER_OPTIONS, count_rated_jokes, "explicit", "BIGINT"),
        (
            "book-crossing/ratings.csv",
            {**WINDOWS_1252, "feedback": "explicit"},
            len,
            "explicit",
            "VARCHAR",
        ),
        (
            "book-crossing/ratings.csv",
            {**WINDOWS_1252, "missing": 0},
            count_nonzero_ratings,
            "explicit",
            "VARCHAR",
        ),
    ],
)
def test_public_ratings_have_the_expected_row_count_and_types(
    workspace, real_data, name, options, count_expected_rows, feedback, item_type
):
    staged = stage_ratings(workspace, real_data / name, ReadOptions(**options))
    assert staged.row_count == count_expected_rows(read_lines(real_data / name))
    assert (staged.feedback, staged.id_types["item"]) == (feedback, item_type)


@pytest.mark.parametrize(
    ("name", "options", "delimiter", "header_line_count"),
    [
        ("ml-100k/u.item", WINDOWS_1252, "|", 0),
        ("ml-1m/movies.dat", WINDOWS_1252, "::", 0),
        ("movietweetings/movies.dat", {}, "::", 0),
        ("lastfm/artists.dat", {}, "\t", 1),
    ],
)
def test_public_catalog_titles_match_the_file(
    workspace, real_data, name, options, delimiter, header_line_count
):
    stage_attributes(workspace, real_data / name, "item", "VARCHAR", ReadOptions(**options))
    text = (real_data / name).read_text(options.get("encoding", "utf-8"))
    cells = [line.split(delimiter) for line in text.strip().split("\n")[header_line_count:]]
    titles = workspace.con.sql("SELECT item_id, title FROM item_attribute_rows").fetchall()
    assert dict(titles) == {row[0]: row[1].strip() for row in cells}
