"""A batch or a test set is read in the format of the model's source, or is rejected."""

from datetime import datetime

import duckdb
import pyarrow
import pytest

import cfsql
from cfsql import CfsqlError
from tests.support import fetch_column, make_catalog, make_clustered_ratings

pytestmark = pytest.mark.slow


@pytest.fixture
def con():
    with duckdb.connect() as con:
        con.register("stars", make_clustered_ratings())
        yield con


def select_rating(rating):
    return f"SELECT 99 AS user_id, 1 AS item_id, {rating} AS rating"


def test_train_rejects_rating_far_outside_scale(con):
    copy_counts = {10: 1, 45: 1, 99: 20, -99: 1, 9999: 1}
    outliers = [f"SELECT 99, range, {rating} FROM range({n})" for rating, n in copy_counts.items()]
    for rows in outliers:
        with pytest.raises(CfsqlError, match="far off the scale of the rest, 1 to 5"):
            cfsql.train(con, f"FROM stars UNION ALL {rows}", "picks")
    source = " UNION ALL ".join(["FROM stars", *outliers])
    options = {"algorithm": "popular", "shortlist": 0, "missing": list(copy_counts)}
    model = cfsql.train(con, source, "picks", **options)
    assert model.info()["scale"] == "1 to 5"


def test_accepted_outlier_does_not_make_other_ratings_dislikes(con):
    model = cfsql.train(
        con, f"FROM stars UNION ALL {select_rating(45)}", "picks", feedback="explicit"
    )
    assert fetch_column(model.recommend(1, 3), "method") == ["auto"] * 3


def test_batch_uses_scale_and_missing_values_of_model(con):
    model = cfsql.train(con, "stars", "picks", algorithm="popular", shortlist=0, missing=[0])
    for operation in (cfsql.update, cfsql.evaluate):
        with pytest.raises(CfsqlError, match="rating 45, far off the model's scale"):
            operation(model, select_rating(45))
    assert cfsql.update(model, f"{select_rating(0)} UNION ALL SELECT 99, 2, 4") == 1
    assert model.info()["scale"] == "1 to 5"


def test_batch_cannot_extend_star_scale(con):
    model = cfsql.train(con, "stars", "picks", algorithm="popular", shortlist=0)
    for rating in (10, 6, 0):
        with pytest.raises(CfsqlError, match=f"missing='{rating}',"):
            cfsql.update(model, select_rating(rating))
    assert cfsql.update(model, select_rating(0.5)) == 1


def test_batch_with_only_an_impossible_time_is_rejected(con):
    dated = "SELECT *, DATE '2004-01-01' + user_id::INTEGER AS date FROM stars"
    model = cfsql.train(con, dated, "picks", algorithm="popular", shortlist=0)
    for day, options in (
        ("2099-01-01", {}),
        ("1970-01-01", {"time_col": "date"}),
        ("1900-01-01", {}),
    ):
        batch = f"{select_rating(4)}, DATE '{day}' AS date"
        with pytest.raises(CfsqlError, match=f"user 99 and item 1 .*\n.*missing='{day}'"):
            cfsql.update(model, batch, **options)
    assert cfsql.update(model, batch, missing=day) == 1
    assert cfsql.update(model, f"{select_rating(3)}, current_date AS date") == 1


def test_specified_columns_are_not_inferred_in_another_layout(con, tmp_path):
    first, second = tmp_path / "first.csv", tmp_path / "second.csv"
    first.write_text("what,who,rating\n10,1,5\n20,1,4\n")
    second.write_text("10,2,3\n")
    model = cfsql.train(
        con, first, "picks", algorithm="popular", shortlist=0, user_col="who", item_col="what"
    )
    with pytest.raises(CfsqlError, match="Training had: user_col='who' item_col='what'"):
        cfsql.update(model, second)
    assert (
        cfsql.update(model, second, user_col=2, item_col=1)
        == cfsql.update(model, select_rating(4))
        == 1
    )
    assert sorted(fetch_column(model.view("users"), "user_id")) == [1, 2, 99]


HEADER = "user_id;item_id;rating;date\n"
FEBRUARY_3 = datetime(2026, 2, 3)
# The first source, its options, a later batch with no options, and that batch's events.
LATER_BATCHES = {
    "positions": (
        "10,1,5\n20,1,4\n",
        {"user_col": 2, "item_col": 1},
        "10,2,3\n",
        [(2, 10, 3, None)],
    ),
    "date format": (
        HEADER + "1;10;5;26-01-02\n",
        {"date_format": "%y-%m-%d"},
        HEADER + "2;10;3;26-02-03\n",
        [(2, 10, 3, FEBRUARY_3)],
    ),
    "date order": (
        HEADER + "1;10;5;25/01/2026\n",
        {},
        HEADER + "2;10;3;03/02/2026\n",
        [(2, 10, 3, FEBRUARY_3)],
    ),
    "ISO date after a format": (
        HEADER + "1;10;5;02/01/2026\n",
        {"date_format": "%d/%m/%Y"},
        HEADER + "2;10;3;2026-02-03\n",
        [(2, 10, 3, FEBRUARY_3)],
    ),
    "decimal mark": (
        "user_id;item_id;quantity\n1;10;1,250\n",
        {"decimal": "comma"},
        "user_id;item_id;quantity\n2;10;2,500\n",
        [(2, 10, 2.5, None)],
    ),
    "encoding": (
        "user_id,item_id\n1,café\n".encode("windows-1252"),
        {"encoding": "windows-1252"},
        "user_id,item_id\n2,thé\n".encode("windows-1252"),
        [(2, "thé", 1, None)],
    ),
    "UTF-8 after an encoding": (
        "user_id,item_id\n1,café\n".encode("windows-1252"),
        {"encoding": "windows-1252"},
        "user_id,item_id\n2,thé\n",
        [(2, "thé", 1, None)],
    ),
    "matrix": (
        "user,a,b\n1,5,99\n",
        {"wide": True, "missing": [99]},
        "user,a,b\n2,99,4\n",
        [(2, "b", 4, None)],
    ),
}


def write_file(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("case", LATER_BATCHES)
def test_store_reads_later_batch_in_stored_format(con, tmp_path, case):
    first, options, later, expected = LATER_BATCHES[case]
    cfsql.load(write_file(tmp_path / "first.csv", first), tmp_path / "store", **options)
    cfsql.load(write_file(tmp_path / "later.csv", later), tmp_path / "store")
    assert con.sql(f"FROM '{tmp_path}/store/*.parquet' WHERE user_id = 2").fetchall() == expected


@pytest.mark.parametrize("case", ["positions", "date format"])
def test_model_reads_later_batch_in_stored_format(con, tmp_path, case):
    first, options, later, expected = LATER_BATCHES[case]
    first_path = write_file(tmp_path / "first.csv", first)
    model = cfsql.train(con, first_path, "picks", algorithm="popular", shortlist=0, **options)
    cfsql.update(model, write_file(tmp_path / "later.csv", later))
    ratings = model.view("ratings").select("user_id, item_id, rating, last_at")
    assert ratings.filter("user_id = 2").fetchall() == expected


def test_format_detected_in_a_batch_applies_to_the_next(con, tmp_path):
    rows = ["1;10;5;2026-01-02\n", "3;10;4;25/01/2026\n", "2;10;3;03/02/2026\n"]
    paths = [write_file(tmp_path / f"{index}.csv", HEADER + row) for index, row in enumerate(rows)]
    model = cfsql.train(con, paths[0], "picks", algorithm="popular", shortlist=0)
    for path in paths:
        cfsql.load(path, tmp_path / "store")
        cfsql.update(model, path)
    assert fetch_column(model.view("ratings").filter("user_id = 2"), "last_at") == [FEBRUARY_3]
    stored = con.sql(f"FROM '{tmp_path}/store/*.parquet' WHERE user_id = 2")
    assert fetch_column(stored, "timestamp") == [FEBRUARY_3]


def test_grown_table_is_not_counted_twice(con):
    con.execute("CREATE TABLE orders AS SELECT user_id, item_id, rating AS quantity FROM stars")
    model = cfsql.train(con, "orders", "picks", algorithm="popular", shortlist=0)
    con.execute("INSERT INTO orders VALUES (99, 1, 1)")
    with pytest.raises(CfsqlError, match="count twice"):
        cfsql.update(model, "orders")
    assert cfsql.update(model, "FROM orders WHERE user_id > 30", force=True) > 50


def test_new_attributes_preserve_other_rows(con):
    model = cfsql.train(
        con, "stars", "picks", algorithm="popular", shortlist=0, items=make_catalog(range(1, 43))
    )
    new_items = pyarrow.table({"item_id": [1, 50], "title": ["Renamed", "New"]})
    cfsql.update(model, select_rating(4), items=new_items)
    titles = dict(model.view("items").select("item_id, title").fetchall())
    assert (len(titles), titles[1], titles[42], titles[50]) == (43, "Renamed", "Film 42", "New")
