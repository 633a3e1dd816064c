"""Views, purchases, dislikes and returns, under every algorithm."""

import duckdb
import pyarrow
import pytest

import cfsql
from tests.rules.conftest import ranking_algorithms, train_in_schema
from tests.support import fetch_column, make_catalog, make_clustered_ratings

VIEWED, BOUGHT, RETURNED, DISLIKED = 3, 6, 9, 12
EXCLUDED = [41, "42"]

pytestmark = [ranking_algorithms, pytest.mark.slow]


@pytest.fixture(scope="module")
def shop(algorithm):
    """User 99 has one event of each type. User 98 has only disliked, and so has no index."""
    user_events = [(99, VIEWED, "view"), (99, BOUGHT, "purchase"), (98, DISLIKED, "dislike")]
    user_events += [(99, RETURNED, "purchase"), (99, RETURNED, "return"), (99, DISLIKED, "dislike")]
    user_events += [(99, DISLIKED, "view")] * 20
    other_events = [
        (row["user_id"], row["item_id"], "purchase") for row in make_clustered_ratings().to_pylist()
    ]
    other_events += [(user, item, "purchase") for user in (3, 6, 9) for item in (41, 42)]
    names = ("user_id", "item_id", "event_type")
    events = pyarrow.Table.from_pylist(
        [dict(zip(names, row, strict=True)) for row in user_events + other_events]
    )
    with duckdb.connect() as con:
        yield train_in_schema(
            con, algorithm, events, items=make_catalog(range(1, 43)), exclude_item=EXCLUDED
        )


@pytest.mark.slow
def test_viewed_item_is_the_only_history_item_that_can_be_listed(shop, algorithm, tmp_path):
    expected = set(range(1, 41)) - {BOUGHT, RETURNED, DISLIKED}
    if algorithm == "auto":  # no algorithm has code in `save`
        shop.save(tmp_path / "saved.duckdb")
        with cfsql.open_model(tmp_path / "saved.duckdb") as saved:
            assert set(fetch_column(saved.recommend(99, 40))) == expected
    for lists in (
        shop.recommend(99, 40),
        shop.recommend_for([99], 37),
        shop.recommend_all(37),
        shop.view("recommendations"),
    ):
        assert set(fetch_column(lists.filter("user_id = 99"))) == expected


def test_seen_only_lists_purchases_that_were_not_returned(shop):
    assert fetch_column(shop.recommend(99, 40, seen="only")) == [BOUGHT]


def test_disliked_item_is_excluded_for_a_user_with_no_other_event(shop):
    for lists in (shop.recommend(98, 39), shop.recommend_for([98], 39)):
        assert set(fetch_column(lists)) == set(range(1, 41)) - {DISLIKED}


def test_an_excluded_item_is_in_no_result(shop):
    results = [shop.view(view) for view in ("items", "ratings", "recommendations", "similarities")]
    results += [
        shop.recommend_for([3, 999], 42, pinned=[41], seen="include"),
        shop.recommend_given([9], n=42),
        shop.similar_items(9, 42),
    ]
    for result in results:
        items = set(fetch_column(result))
        assert items and not items & {41, 42}


def test_implicit_feedback_gives_no_predictions(shop):
    with pytest.raises(cfsql.CfsqlError, match="predicts no ratings"):
        shop.predict(1, 2)
    for query in ("SELECT picks.predict(1, 2)", "FROM picks.predict_for('picks.ratings')"):
        with pytest.raises(duckdb.Error, match="predicts no ratings"):
            shop.con.sql(query).fetchall()
