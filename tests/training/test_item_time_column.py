"""Every run that builds a model gets the publication times of the column that the model stores."""

from datetime import datetime, timedelta

import duckdb
import pyarrow
import pytest

import cfsql
from cfsql.errors import CfsqlError
from cfsql.training import dataset
from tests.support import make_timestamped_ratings

pytestmark = pytest.mark.slow

RATINGS = make_timestamped_ratings()
# Items 41 to 45 have no events.
PUBLISHED = {item: datetime(2020, 1, 1) + timedelta(item) for item in range(1, 46)}
CREATED = {item: time - timedelta(100) for item, time in PUBLISHED.items()}
ITEMS = pyarrow.table(
    {
        "item_id": list(PUBLISHED),
        "created_at": list(CREATED.values()),
        "published_at": [int(f"{time:%Y%m%d}") for time in PUBLISHED.values()],
    }
)
NEW_ITEM = pyarrow.table({"item_id": [90], "published_at": [20240131]})
WITH_NEW_ITEM = PUBLISHED | {90: datetime(2024, 1, 31)}


@pytest.fixture
def builds(monkeypatch):
    """The `item_times` of each model that is built, as a dict, or None."""
    recorded, add_attributes = [], dataset.add_attributes

    def record_times(context, interactions):
        table = interactions.item_times
        recorded.append(table and dict(context.workspace.con.table(table).fetchall()))
        return add_attributes(context, interactions)

    monkeypatch.setattr(dataset, "add_attributes", record_times)
    return recorded


def train(items=ITEMS, **options):
    return cfsql.train(duckdb.connect(), RATINGS, items=items, algorithm="popular", **options)


def test_update_and_forget_reuse_the_column(builds):
    model = train()
    assert builds == [PUBLISHED]
    assert model.view("items").select("published_at").types == ["BIGINT"]
    cfsql.update(model, items=NEW_ITEM)
    cfsql.update(model, RATINGS.slice(0, 5), force=True)
    cfsql.update(model, items=pyarrow.table({"item_id": [1, 91], "created_at": [CREATED[1]] * 2}))
    cfsql.forget(model, [1])
    assert builds[1:] == [WITH_NEW_ITEM] * 4


def test_update_changes_the_column_and_rollback_restores_it(builds):
    model = train(keep=1)
    cfsql.update(model, item_time_col="created_at")
    cfsql.update(model, RATINGS, item_time_col="none")  # it has no new rows
    cfsql.update(model, items=ITEMS)
    assert builds == [PUBLISHED, CREATED, None, None]
    cfsql.update(model, items=ITEMS, item_time_col=2)
    cfsql.update(model, item_time_col="published_at")
    cfsql.rollback(model)
    cfsql.update(model, items=NEW_ITEM)
    assert builds[4:] == [CREATED, PUBLISHED, CREATED]


@pytest.mark.parametrize("items", [None, ITEMS.select(["item_id"])], ids=["no_items", "no_column"])
def test_update_detects_the_first_column(builds, items):
    model = train(items)
    cfsql.update(model, items=NEW_ITEM)
    assert builds == [None, {90: WITH_NEW_ITEM[90]}]


@pytest.mark.parametrize("other_cell", ["", "0000-00-00"], ids=["stored_date", "stored_text"])
@pytest.mark.parametrize(
    ("first_day", "expected"),
    [("31/01/2024", datetime(2024, 2, 3)), ("01/31/2024", datetime(2024, 3, 2))],
)
def test_update_reuses_order_of_day_and_month(builds, tmp_path, first_day, expected, other_cell):
    path = tmp_path / "items.csv"
    path.write_text(f"item_id,published_at\n1,{first_day}\n2,{other_cell}\n")
    model = train(path)
    path.write_text("item_id,published_at\n1,03/02/2024\n")
    cfsql.update(model, items=path)
    assert builds == [{1: datetime(2024, 1, 31)}, {1: expected}]


def test_invalid_option_changes_nothing():
    with pytest.raises(CfsqlError, match="item_time_col='day' is a column of the items"):
        train(None, item_time_col="day")
    model = train()
    for column in ("day", "3"):
        with pytest.raises(CfsqlError, match="Its attributes: created_at, published_at"):
            cfsql.update(model, item_time_col=column)
    assert model.manifest.version == 1


def test_guard_trial_has_the_times(builds):
    ratings = make_timestamped_ratings(users=300)
    cfsql.train(duckdb.connect(), ratings, items=ITEMS, algorithm="item-knn", guard=True)
    assert builds == [PUBLISHED] * 2


def test_each_fold_has_the_times_of_its_listed_items(builds):
    options = {"folds": 3, "threads": 2, "item_time_col": "created_at"}
    cfsql.compare(None, RATINGS, items=ITEMS, algorithm="item-knn", **options)
    assert builds == [{item: CREATED[item] for item in RATINGS["item_id"].to_pylist()}] * 3


def test_tuned_model_stores_the_column(builds):
    options = {"items": ITEMS, "item_time_col": "created_at", "algorithm": "popular"}
    cfsql.update(cfsql.tune(duckdb.connect(), RATINGS, **options).model, items=NEW_ITEM)
    assert all(times and times.items() <= CREATED.items() for times in builds)
    assert builds[-2:] == [CREATED] * 2


def test_cli_and_create_model_take_the_option(builds, cli):
    with duckdb.connect("shop.duckdb") as con:
        con.from_arrow(RATINGS).create("ratings")
        con.from_arrow(ITEMS).create("products")
        options = "algorithm = 'popular', items = 'products', item_time_col = 'created_at'"
        cfsql.execute(con, f"CREATE MODEL picks OPTIONS ({options}) AS SELECT * FROM ratings")
    cli("update", "picks", "--db", "shop.duckdb", "--item-time-col", "published_at")
    assert builds == [CREATED, PUBLISHED]
