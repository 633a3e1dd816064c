"""`promote` and boosts for each user, against a few lines of Python."""

import math
from collections import Counter
from fractions import Fraction

import duckdb
import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cfsql
from tests.rules.conftest import format_text_id, ranking_algorithms
from tests.support import fetch_column

ITEMS = range(1, 41)


def promote_in_python(ranked, n, promote, fraction, pins=(), genre_cap=None):
    """Apply the quota, and any cap on `genre`, which is item % 3, to the full list `ranked`."""
    pins = [item for item in ranked if item in pins]
    quota = math.ceil(Fraction(str(fraction)) * n)

    def apply_cap(items):
        counts = Counter()
        for item in dict.fromkeys(items):
            counts[item % 3] += 1
            if genre_cap is None or counts[item % 3] <= genre_cap:
                yield item

    admitted = apply_cap(item for item in ranked if item in pins or item in promote)
    promoted = [item for item in admitted if item in promote][:quota]
    remaining = set(apply_cap([*pins, *promoted, *ranked]))
    items = [item for item in ranked if item in remaining]
    min_index = len(set(pins) & remaining)
    for number, item in enumerate(promoted, 1):
        if item not in pins:
            index = min(items.index(item), max(number * n // quota - 1, min_index))
            items.remove(item)
            items.insert(index, item)
            min_index = index + 1
    return items[:n]


@ranking_algorithms
def test_promoted_items_fill_evenly_spaced_ranks(model):
    ranked = fetch_column(model.recommend(1, 40))
    promote = ranked[-3:]
    expected = [*ranked[:4], promote[0], *ranked[4:8], promote[1]]
    rows = model.recommend(1, promote=promote[::-1])

    assert fetch_column(rows) == expected
    assert model.recommend_for([1, 2], promote=promote).fetchall()[:10] == rows.fetchall()


@pytest.mark.slow
@settings(max_examples=25)
@given(
    algorithm_name=st.sampled_from(["als", "item-knn"]),
    user=st.sampled_from([1, 999]),
    n=st.sampled_from([1, 5, 10, 30]),
    promote=st.lists(st.integers(1, 42), min_size=1, max_size=12),
    fraction=st.sampled_from([0, 0.1, 0.2, 0.35, 1]),
    pins=st.lists(st.sampled_from(ITEMS), max_size=4),
    excluding=st.lists(st.sampled_from(ITEMS), max_size=8),
    boost=st.none() | st.dictionaries(st.sampled_from(ITEMS), st.sampled_from([0, 0.5, 3])),
    cap=st.sampled_from([None, 1, 3]),
)
def test_promotion_combines_with_the_other_rules(
    get_model, algorithm_name, user, n, promote, fraction, pins, excluding, boost, cap
):
    model, rules = (
        get_model(algorithm_name),
        {"pinned": pins, "excluding": excluding, "boost": boost},
    )
    ranked = fetch_column(model.recommend(user, 40, **rules))
    rules |= {
        "promote": promote,
        "promote_fraction": fraction,
        "cap": cap,
        "cap_by": cap and "genre",
    }
    rows = model.recommend(user, n, **rules)

    assert fetch_column(rows) == promote_in_python(ranked, n, promote, fraction, pins, cap)
    assert model.recommend_for([user], n, **rules).fetchall() == rows.fetchall()


def test_promote_can_be_a_subquery_a_parameter_or_null(als_model):
    ranked = fetch_column(als_model.recommend_given([3], n=40))
    late_items = fetch_column(als_model.view("items").filter("year > 2012"))
    subquery = "(SELECT list(item_id) FROM picks.items WHERE year > ?)"
    for argument, value, promote in (
        (subquery, 2012, late_items),
        (subquery, 3000, []),
        ("?", late_items, late_items),
        ("?", None, []),
    ):
        query = f"SELECT item_id FROM picks.recommend_given([3], promote := {argument}, promote_fraction := 0.5)"
        items = [item for (item,) in als_model.con.execute(query, [value]).fetchall()]
        assert items == promote_in_python(ranked, 10, promote, 0.5)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["item-knn"], indirect=True)
def test_large_batch_with_text_ids_applies_promotion_and_user_boosts(
    model, text_model, monkeypatch
):
    monkeypatch.setattr("cfsql.client.model._MAX_SQL_SCORES", 0)
    last = fetch_column(model.recommend(1, 40))[-1]
    for rules, text_rules in (
        ({"promote": [last]}, {"promote": [format_text_id(last)]}),
        ({"boost": {(1, last): 99}}, {"boost": {(format_text_id(1), format_text_id(last)): 99}}),
    ):
        expected = [
            item for user in (1, 2) for item in fetch_column(model.recommend(user, 3, **rules))
        ]
        rows = text_model.recommend_for([format_text_id(1), format_text_id(2)], 3, **text_rules)
        assert last in expected[:3]
        assert fetch_column(rows) == list(map(format_text_id, expected))


def fetch_batch_and_sql_lists(model, users, n, monkeypatch, **rules):
    """Return the rows of `recommend_for` from the batch path, and those from one SQL call."""
    expected = model.recommend_for(users, n, **rules).fetchall()
    with monkeypatch.context() as patch:
        patch.setattr("cfsql.client.model._MAX_SQL_SCORES", 0)
        patch.setattr("cfsql.client.batch._USERS_PER_QUERY", 4)
        actual = model.recommend_for(users, n, **rules).fetchall()
    return actual, [(*row[:3], pytest.approx(row[3], abs=1e-5), row[4]) for row in expected]


@pytest.mark.slow
@ranking_algorithms
def test_batch_with_promotion_equals_sql(text_model, monkeypatch):
    def format_ids(*numbers):
        return list(map(format_text_id, numbers))

    users = pyarrow.table(
        {
            "user_id": [*format_ids(1, 2, 3, 999), None],
            "recent": [None, format_ids(7), None, format_ids(5, 8), None],
            "pinned": [format_ids(40, 9), None, None, None, format_ids(3)],
            "excluding": [None, None, format_ids(37, 38), None, None],
        }
    )
    promote = format_ids(*range(31, 43))
    actual, expected = fetch_batch_and_sql_lists(
        text_model, users, 7, monkeypatch, promote=promote, promote_fraction=0.4
    )

    assert len(actual) == 35
    assert actual == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "rules"),
    [
        (10, {"promote": [39]}),  # fewer items than the quota
        (10, {"promote": [777]}),
        (10, {"promote": [1, 39], "promote_fraction": 0}),
        (99, {"promote": [1, 39, 40], "promote_fraction": 1}),  # more rows than items
        (3, {"promote": [4, 5, 39], "pinned": [1, 2, 3, 4, 5], "seen": "include"}),
        (5, {"promote": range(20, 41), "among": range(1, 30), "excluding": [20, 21]}),
        (3, {"promote": range(20, 41), "seen": "only"}),
        (5, {"promote": [1, 39], "cap_by": "genre", "cap": 2}),
    ],
)
def test_batch_with_promotion_and_other_rules_equals_sql(als_model, monkeypatch, n, rules):
    actual, expected = fetch_batch_and_sql_lists(als_model, [1, 2, 999], n, monkeypatch, **rules)

    assert actual
    assert actual == expected


def test_batch_with_promotion_needs_no_scores_from_sql(als_model, monkeypatch):
    monkeypatch.delattr("cfsql.client.batch._Batch.serve_from_sql_scores")
    actual, expected = fetch_batch_and_sql_lists(
        als_model, [1, 2], 5, monkeypatch, promote=range(30, 41), seen="include"
    )

    assert actual == expected


def test_user_boosts_apply_to_their_user_and_multiply(als_model):
    first, second, third = fetch_column(als_model.recommend(999, 40))[20:23]
    rows = [("999", first, 3), ("999", first, 4), (None, first, 2), (None, second, 5)]
    rows += [("998", second, 0), ("guest", third, 50)]
    table = pyarrow.table(list(zip(*rows, strict=True)), ["user_id", "item_id", "boost"])
    als_model.con.register("user_boosts", table)
    shared = {first: 2, second: 5}
    boosts = {997: shared, 998: shared | {second: 0}, 999: shared | {first: 24}}
    expected = [
        row
        for user, boost in boosts.items()
        for row in als_model.recommend(user, 15, boost=boost).fetchall()
    ]
    users = "WITH requests AS (SELECT unnest([997, 998, 999]) AS user_id)"

    def fetch_call(call):
        return als_model.con.sql(
            f"{users} FROM picks.{call}, n := 15, boost := 'user_boosts')"
        ).fetchall()

    assert (
        len({tuple(row[1] for row in expected[start : start + 15]) for start in (0, 15, 30)}) == 3
    )
    assert fetch_call("recommend_for('requests'") == expected
    assert fetch_call("recommend(999") == expected[30:]
    assert fetch_call("recommend(NULL") == als_model.recommend(None, 15, boost=shared).fetchall()
    assert fetch_call("trending(days := NULL") == als_model.trending(15, boost=shared).fetchall()
    assert als_model.recommend_for(list(boosts), 15, boost=table).fetchall() == expected


@pytest.mark.parametrize(
    ("rules", "arguments", "message"),
    [
        (
            {"promote": [1], "promote_fraction": 2},
            "promote := [1], promote_fraction := 2",
            "from 0",
        ),
        ({"promote": [[1]]}, "promote := 1", "list"),
    ],
)
def test_invalid_promotion_is_an_error(als_model, rules, arguments, message):
    with pytest.raises(cfsql.CfsqlError, match=message):
        als_model.recommend(1, **rules)
    with pytest.raises(duckdb.Error, match=message):
        als_model.con.sql(f"FROM picks.recommend(1, {arguments})").fetchall()


def test_promotion_is_rejected_where_it_has_no_effect(als_model):
    with pytest.raises(cfsql.CfsqlError, match="needs promote="):
        als_model.recommend(1, promote_fraction=0.5)
    with pytest.raises(cfsql.CfsqlError, match="a user or a basket"):
        als_model.similar_items(1, promote=[2])
