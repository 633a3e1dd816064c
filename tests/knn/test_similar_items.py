"""Rules apply before the top n are taken, even if a model stores only the nearest items."""

import duckdb
import pytest

import cfsql
from tests.support import fetch_column, make_clustered_ratings, parse_ratings

pytestmark = pytest.mark.slow


def test_truncated_neighbors_give_same_filtered_list(train):
    expected = train(make_clustered_ratings(), "item").similar_items(3, 40).fetchall()
    model = train(make_clustered_ratings(), "item", neighbors=4)
    assert model.similar_items(3, 40).fetchall() == expected[:4]
    assert len(model.view("similarities").filter("item_id = 3")) == 4
    ids, _, similarities = zip(*expected, strict=True)
    for rules, start in (({"among": ids[6:]}, 6), ({"excluding": ids[:2]}, 2)):
        actual = model.similar_items(3, 5, **rules)
        assert fetch_column(actual) == list(ids[start : start + 5])
        assert fetch_column(actual, "similarity") == pytest.approx(similarities[start : start + 5])


@pytest.mark.parametrize(
    "options",
    [
        {"algorithm": "ease", "links": 4},
        {"algorithm": "item-knn", "neighbors": 4, "similarity": "pearson"},
    ],
)
def test_unstored_items_follow_stored_ones_by_shared_likes(options):
    model = cfsql.train(duckdb.connect(), make_clustered_ratings(), **options)
    stored = model.similar_items(3, 40).fetchall()
    unstored_ids = set(range(1, 41)) - {item for item, _, _ in stored}
    assert [item % 3 for item in fetch_column(model.similar_items(3, 5, among=unstored_ids))] == [
        0
    ] * 5
    all_items = model.similar_items(3, 40, excluding=[])
    assert all_items.fetchall()[: len(stored)] == stored
    assert sorted(fetch_column(all_items)) == [item for item in range(1, 41) if item != 3]
    scores = fetch_column(all_items, "similarity")
    assert scores == sorted(scores, reverse=True)


def test_rules_add_no_items_without_truncation(train):
    model = train(parse_ratings("u: a=5 b=5 c=5; v: a=5 b=5 c=5; w: x=5 y=1"), "item")
    assert fetch_column(model.similar_items("a", excluding=["b"])) == ["c"]


def test_rules_do_not_reorder_blend():
    model = cfsql.train(
        duckdb.connect(), make_clustered_ratings(), algorithm="hybrid", neighbors=2, factors=4
    )
    assert (
        model.similar_items(3, 40, excluding=[]).fetchall() == model.similar_items(3, 40).fetchall()
    )
