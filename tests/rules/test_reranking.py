"""boost, cap and diversity, against a few lines of Python that re-rank the full list."""

from collections import Counter
from functools import cache

import duckdb
import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cfsql
from tests.rules.conftest import ranking_algorithms, train_in_schema
from tests.support import fetch_column, make_catalog, make_timestamped_ratings

ITEMS = range(1, 71)
# Every seventh item is on no shelf, and so is never capped.
SHELVES = {item: None if item % 7 == 0 else "aAb"[item % 3] + str(item % 2) for item in ITEMS}


@pytest.fixture(scope="session")
def get_shop_model(open_connection):
    """Maps an algorithm to a model with more items than the pool that diversity re-ranks."""
    items = make_catalog(ITEMS).append_column("shelf", [list(SHELVES.values())])
    return cache(
        lambda algorithm: train_in_schema(
            open_connection(), algorithm, make_timestamped_ratings(items=70), items=items
        )
    )


@pytest.fixture(params=["als", "item-knn"])
def shop_model(get_shop_model, request):
    """One algorithm scores every item, and the other leaves some to the popularity fallback."""
    return get_shop_model(request.param)


@pytest.fixture
def als(get_shop_model):
    return get_shop_model("als")


def rerank_in_python(model, original_list, n, pins=(), boost=None, cap_by=None, cap=1, diversity=0):
    items_by_position = [item for item in original_list if (boost or {}).get(item, 1) > 0]
    rank_by_item = {item: number for number, item in enumerate(items_by_position, 1)}
    items_by_position.sort(
        key=lambda item: 0 if item in pins else rank_by_item[item] / (boost or {}).get(item, 1)
    )
    if cap_by:
        items_by_position = [
            item
            for number, item in enumerate(items_by_position)
            if not SHELVES[item]
            or [SHELVES[i] for i in items_by_position[:number]].count(SHELVES[item]) < cap
        ]
    if not diversity:
        return items_by_position[:n]
    pool = items_by_position[: max(40, 3 * n)]
    rows = model.similar_items_for(pool, 99).fetchall()
    similarities = {(one, other): round(score, 5) for one, other, _, score in rows if score > 0}
    redundancy = [
        max([similarities.get((i, item), -1) for i in pool[:k]] or [-1])
        for k, item in enumerate(pool)
    ]
    by_redundancy = sorted(range(len(pool)), key=redundancy.__getitem__)

    def compute_position(item):
        index = pool.index(item)
        mixed = (1 - diversity) * (index + 1) + diversity * (by_redundancy.index(index) + 1)
        return (-1, index) if item in pins else (mixed, rank_by_item[item])

    return sorted(pool, key=compute_position)[:n]


item_lists = st.lists(st.sampled_from(ITEMS), max_size=30)
boosts = st.dictionaries(st.sampled_from(ITEMS), st.sampled_from([0, 0.5, 1, 1.5, 2, 40]))
caps = st.sampled_from([{}, {"cap_by": "shelf"}, {"cap_by": "Shelf", "cap": 2}])


@pytest.mark.slow
@settings(max_examples=12)
@given(
    algorithm_name=st.sampled_from(["als", "item-knn"]),
    user=st.sampled_from([1, 2, 999]),
    n=st.sampled_from([3, 10, 25]),
    excluding=item_lists,
    pins=st.lists(st.sampled_from(ITEMS), max_size=3),
    seen=st.sampled_from(["exclude", "include", "only"]),
    boost=boosts,
    cap=caps,
)
def test_boosts_and_caps_with_the_other_rules(
    get_shop_model, algorithm_name, user, n, excluding, pins, seen, boost, cap
):
    model = get_shop_model(algorithm_name)
    rules = {"excluding": excluding, "pinned": pins, "seen": seen}
    original_list = model.recommend(user, 99, **rules).fetchall()
    expected = rerank_in_python(model, [row[1] for row in original_list], n, pins, boost, **cap)
    one = model.recommend(user, n, boost=boost, **cap, **rules).fetchall()

    assert [row[1:3] for row in one] == [(item, rank) for rank, item in enumerate(expected, 1)]
    assert {(row[1], *row[3:]) for row in one} <= {(row[1], *row[3:]) for row in original_list}
    assert model.recommend_for([user], n, boost=boost, **cap, **rules).fetchall() == one


@pytest.mark.slow
@pytest.mark.parametrize(
    "rules",
    [
        {"diversity": 0.75},
        {"diversity": 0.5, "cap_by": "shelf", "cap": 3, "boost": {50: 30, 4: 0}, "pinned": [64]},
    ],
)
def test_diversity_matches_the_reference(shop_model, rules):
    pins, reranking = rules.get("pinned"), {k: v for k, v in rules.items() if k != "pinned"}
    original_list = fetch_column(shop_model.recommend(1, 99, pinned=pins))
    one = shop_model.recommend(1, **rules)

    assert fetch_column(one) == rerank_in_python(
        shop_model, original_list, 10, pins or (), **reranking
    )
    assert shop_model.recommend_for([1, 2], **rules).fetchall()[:10] == one.fetchall()


@pytest.mark.slow
def test_every_call_that_lists_items_applies_reranking(shop_model):
    rules = {"boost": {60: 50, 9: 0, 12: 0.1}, "cap_by": "shelf", "cap": 2}
    calls = [
        lambda n, **rules: shop_model.recommend_given([3, 6], n=n, **rules),
        lambda n, **rules: shop_model.recommend(1, n, recent=[3], **rules),
        lambda n, **rules: shop_model.trending(n, **rules),
        lambda n, **rules: shop_model.similar_items(3, n, excluding=[], **rules),
    ]
    for call in calls:
        assert fetch_column(call(8, **rules)) == rerank_in_python(
            shop_model, fetch_column(call(99)), 8, **rules
        )
    many = shop_model.similar_items_for([3, 4], 8, **rules).filter("item_id = 3")
    assert fetch_column(many, "similar_item_id") == fetch_column(calls[-1](8, **rules))


@pytest.mark.slow
def test_pinned_column_applies_to_each_user(als):
    users = pyarrow.table({"user_id": [1, 2, 999], "pinned": [[70, 69, 70], None, [5]]})
    for shared in ([], [68]):
        expected = [
            row
            for user, pins in zip(*users.to_pydict().values(), strict=True)
            for row in als.recommend(user, 5, pinned=[*(pins or []), *shared]).fetchall()
        ]
        assert als.recommend_for(users, 5, pinned=shared).fetchall() == expected


@ranking_algorithms
def test_diversity_uses_the_similarities_of_each_algorithm(model):
    expected = rerank_in_python(model, fetch_column(model.recommend(1, 99)), 10, diversity=0.75)
    assert fetch_column(model.recommend(1, diversity=0.75)) == expected


def test_diversity_mixes_the_clusters_in_a_list(als):
    def count_clusters(**rules):
        return Counter(item % 3 for item in fetch_column(als.recommend(1, 6, **rules)))

    assert len(count_clusters()) == 1
    assert len(count_clusters(diversity=0.7)) > 1
    assert als.recommend(1, diversity=0).fetchall() == als.recommend(1).fetchall()


def test_a_greater_boost_never_lowers_an_item(als):
    item = fetch_column(als.recommend(1, 30))[-1]
    lists = [fetch_column(als.recommend(1, 99, boost={item: b})) for b in (0.5, 1, 1.1, 3.1, 31)]
    ranks = [items.index(item) + 1 for items in lists]

    assert ranks[0] > 30 and ranks[1:] == [30, 28, 10, 1]
    assert lists[1] == fetch_column(als.recommend(1, 99))


@pytest.mark.slow
def test_a_boost_may_be_a_table_a_cte_a_frame_or_a_dict(als):
    expected = als.recommend(1, boost={60: 50, 61: 0}).fetchall()
    rows = "FROM (VALUES ('60', 50), ('61', 0), ('61', 0), ('x', 2), ('1', NULL)) AS t (item_id, boost)"
    als.con.execute(f"CREATE OR REPLACE TABLE margins AS {rows}")

    assert expected != als.recommend(1).fetchall()
    for boost in ("margins", als.con.sql(rows), als.con.sql(rows).df().dropna()):
        assert als.recommend(1, boost=boost).fetchall() == expected
    for name in ("margins", "boosts", "items"):
        call = f"WITH boosts AS ({rows}), items AS ({rows}) FROM picks.recommend(1, boost := ?)"
        assert als.con.execute(call, [name]).fetchall() == expected


@pytest.mark.parametrize(
    ("rules", "arguments", "message"),
    [
        ({"cap": 2}, "cap := 2", "cap=? needs"),
        ({"cap_by": "shelf", "cap": 0}, "cap_by := 'shelf', cap := 0", "1"),
        ({"cap_by": "shelve"}, "cap_by := 'shelve'", "shelf"),
        ({"diversity": 1.5}, "diversity := 1.5", "from 0"),
        ({"diversity": -1}, "diversity := -1", "from 0"),
        ({"boost": {1: -1}}, "boost := 'negative'", "from 0 up"),
        ({"boost": {1: float("nan")}}, "boost := 'not_finite'", "from 0 up"),
        ({"boost": {1: 2, "1": 3}}, "boost := 'twice'", "two values"),
    ],
)
def test_a_bad_rule_is_an_error(als, rules, arguments, message):
    with pytest.raises(cfsql.CfsqlError, match=message):
        als.recommend(1, **rules)
    tables = """
        negative (item_id, boost) AS (VALUES (1, -1)),
        not_finite (item_id, boost) AS (VALUES (1, 'nan'::DOUBLE)),
        twice (item_id, boost) AS (VALUES (1, 2), (1, 3))"""
    with pytest.raises(duckdb.Error, match=message):
        als.con.sql(f"WITH {tables} FROM picks.recommend(1, {arguments})").fetchall()


def test_promotion_reaches_an_item_outside_the_pool_of_diversity(als):
    last_item = fetch_column(als.recommend(999, 70))[-1]
    expected = fetch_column(als.recommend(999, 9, diversity=1))
    expected.insert(4, last_item)
    assert fetch_column(als.recommend(999, diversity=1, promote=[last_item])) == expected
