import math
from itertools import pairwise

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cfsql.algorithms import ALGORITHMS
from tests.rules.conftest import personalized_algorithms, ranking_algorithms
from tests.support import fetch_column, make_catalog, make_clustered_ratings, parse_ratings

ITEMS = set(range(1, 41))
item_lists = st.none() | st.lists(st.integers(1, 45), max_size=30)


def get_seen_items(user):
    return {
        row["item_id"] for row in make_clustered_ratings().to_pylist() if row["user_id"] == user
    }


def test_the_shared_model_of_auto_has_sequence_trend_and_repeat_signals(get_model):
    """Otherwise the tests of this directory would not run the SQL of those signals."""
    signals = get_model("auto").manifest.learned["signals"]
    assert "after_last" in signals["features"]
    assert len(signals["half_lives"]) > 1
    assert signals["has_repeats"]


def test_list_is_ranked_from_one_and_has_no_seen_item(model):
    rows = model.recommend(1).to_dicts()
    assert list(rows[0]) == ["user_id", "item_id", "rank", "score", "method"]
    assert [row["rank"] for row in rows] == list(range(1, 11))
    assert not {row["item_id"] for row in rows} & get_seen_items(1)


def test_scores_are_finite_and_descend_within_a_method_with_ties_by_id(model, algorithm):
    rows = model.view("recommendations").order("user_id, rank").fetchall()
    assert len(rows) == 60 * 40 - len(make_clustered_ratings())
    assert {row[4] for row in rows} <= {algorithm, "popular"}
    assert all(math.isfinite(row[3]) for row in rows)
    for before, after in pairwise(rows):
        if (before[0], before[4]) == (after[0], after[4]):
            assert (-before[3], before[1]) < (-after[3], after[1])


@personalized_algorithms
def test_lists_recover_the_planted_clusters(model):
    rows = model.recommend_all(2).fetchall()
    assert sum(user % 3 == item % 3 for user, item, *_ in rows) > 0.9 * len(rows)


@ranking_algorithms
def test_unknown_user_gets_the_popular_items(model):
    counts = (
        duckdb.from_arrow(make_clustered_ratings())
        .aggregate("item_id, count(*) AS n")
        .order("n DESC, item_id")
    )
    expected = [
        (999, item, rank, n, "popular") for rank, (item, n) in enumerate(counts.fetchall(), 1)
    ]
    assert model.recommend(999).fetchall() == expected[:10]


@pytest.mark.slow
@settings(max_examples=20)
@given(
    algorithm_name=st.sampled_from(list(ALGORITHMS)),
    user=st.sampled_from([1, 2, 999]),
    n=st.integers(0, 50),
    among=item_lists,
    excluding=item_lists,
    pinned=st.none() | st.lists(st.integers(1, 45), max_size=4),
    seen=st.sampled_from(["exclude", "include", "only"]),
)
def test_rules_apply_before_the_top_n_in_every_call(
    get_model, algorithm_name, user, n, among, excluding, pinned, seen
):
    model = get_model(algorithm_name)
    order = fetch_column(model.recommend(user, 40, seen="only" if seen == "only" else "include"))
    eligible = (ITEMS if among is None else ITEMS & set(among)) - set(excluding or [])
    eligible &= {
        "exclude": ITEMS - get_seen_items(user),
        "include": ITEMS,
        "only": get_seen_items(user),
    }[seen]
    expected = [item for item in dict.fromkeys((pinned or []) + order) if item in eligible][:n]

    rules = {"among": among, "excluding": excluding, "pinned": pinned, "seen": seen}
    rows = model.recommend(user, n, **rules).fetchall()
    assert [row[1] for row in rows] == expected
    assert len(rows) == min(n, len(eligible))
    assert [row[4] == "pinned" for row in rows] == [item in (pinned or []) for item in expected]
    assert model.recommend_for([user], n, **rules).fetchall() == rows


@pytest.mark.slow
def test_where_filters_items_as_among_does(als_model):
    recent_items = [
        row["item_id"] for row in make_catalog(range(1, 41)).to_pylist() if row["year"] > 2000
    ]
    expected = als_model.recommend_all(8, among=recent_items).fetchall()
    assert als_model.recommend_all(8, where="year > 2000").fetchall() == expected != []


def test_the_views_agree_with_the_calls(model):
    lists = model.view("recommendations").filter("user_id = 7").order("rank")
    assert lists.fetchall() == model.recommend(7, 100).fetchall()
    similarities = model.view("similarities").filter("item_id = 7").order("rank")
    assert [row[1:] for row in similarities.fetchall()] == model.similar_items(7, 20).fetchall()


def test_an_among_subquery_that_matches_nothing_gives_no_rows(als_model):
    empty_among = "among := (SELECT list(item_id) FROM picks.items WHERE year > 3000)"
    for call in (
        "recommend(1",
        "recommend_for('picks.users'",
        "recommend_given([1]",
        "similar_items(1",
    ):
        assert als_model.con.sql(f"FROM picks.{call}, {empty_among})").fetchall() == []


def test_null_in_excluding_is_ignored(als_model):
    remaining_items = fetch_column(
        als_model.con.sql("FROM picks.recommend(999, n := 99, excluding := [2, NULL])")
    )
    assert set(remaining_items) == ITEMS - {2}


def test_rule_columns_apply_to_each_user(als_model):
    rows = als_model.con.sql("""
        WITH requests (user_id, among, excluding) AS (
            VALUES (1, range(10, 30), [12, NULL]), (999, [3, 4, 5], NULL), (2, NULL, NULL), (3, [], [])
        )
        FROM picks.recommend_for('requests', n := 4, excluding := [4])
    """).fetchall()
    first = als_model.recommend(1, 4, among=range(10, 30), excluding=[12]).fetchall()
    assert rows == first + als_model.recommend(999, 4, among=[3, 5]).fetchall()


def test_excluding_column_does_not_shorten_a_list(als_model):
    top = fetch_column(als_model.recommend(999, 30))
    query = f"WITH requests AS (SELECT 999 AS user_id, {top[:25]} AS excluding) FROM picks.recommend_for('requests', 5)"
    assert fetch_column(als_model.con.sql(query)) == top[25:]


def test_duplicate_user_gets_one_list(als_model):
    assert als_model.recommend_for([3, 3]).fetchall() == als_model.recommend(3).fetchall()


def test_a_call_can_take_its_arguments_from_each_row(model):
    rows = model.con.sql("""
        SELECT picked.* FROM (VALUES (1, 2), (999, 3)) AS users (user_id, n),
        picks.recommend(users.user_id, n := users.n) AS picked ORDER BY 1, rank
    """).fetchall()
    assert rows == model.recommend(1, 2).fetchall() + model.recommend(999, 3).fetchall()


@pytest.mark.parametrize("argument", ["n := -1", "n := NULL", "seen := 'never'"])
def test_a_bad_argument_is_an_error(als_model, argument):
    with pytest.raises(duckdb.Error, match="must be"):
        als_model.con.sql(f"FROM picks.recommend(1, {argument})").fetchall()


@personalized_algorithms
def test_basket_gets_items_of_its_cluster(model):
    rows = model.recommend_given([3, 6, 9, 777], n=4).to_dicts()
    assert list(rows[0]) == ["item_id", "rank", "score", "method"]
    assert all(row["item_id"] % 3 == 0 and row["item_id"] > 9 for row in rows)


@personalized_algorithms
def test_basket_dislikes_are_not_positive_feedback(model):
    items = fetch_column(model.recommend_given([3, 6, 9, 12, 1, 4], [1, 1, 1, 1, 5, 5], n=3))
    assert [item % 3 for item in items] == [1, 1, 1]


@ranking_algorithms
def test_basket_of_unknown_items_gets_the_popular_items(model):
    expected = [row[1:] for row in model.recommend(999).fetchall()]
    assert (
        model.recommend_given([777]).fetchall() == model.recommend_given([]).fetchall() == expected
    )


@pytest.mark.slow
@ranking_algorithms
def test_one_rating_of_five_does_not_beat_two_hundred_good_ones(train):
    fans = "; ".join(f"fan{n}: y={5 if n % 5 < 3 else 4} z={3 + n % 3}" for n in range(200))
    data = parse_ratings(f"{fans}; loner: x=5; u: z=5")
    # Item w differs from the others, since content ignores a constant attribute.
    items = make_catalog("wxyz", genre_of=lambda position: position == 1).drop_columns("year")
    model = train(data, items=items, shortlist=0)
    assert (
        fetch_column(model.recommend("u", 2))
        == fetch_column(model.recommend("new", 2, excluding=["z"]))
        == ["y", "x"]
    )


@pytest.mark.slow
def test_dislike_is_not_positive_feedback_on_a_scale_around_zero(train, algorithm):
    fans = [
        f"{genre}fan{n}: "
        + " ".join(f"{genre}{k}={5 + (n + k) % 2 * 5}" for k in range(6) if k != n % 6)
        for genre, fan_count in (("h", 18), ("c", 12))
        for n in range(fan_count)
    ]
    critics = [f"critic{n}: bad=-9.5 mediocre=0" for n in range(8)]
    rows = parse_ratings("; ".join([*fans, *critics, "u: h0=-10 h1=-10 h2=-10 c0=10 c1=10 c2=10"]))
    ids = [f"{genre}{k}" for genre in "ch" for k in range(6)]
    model = train(
        rows, items=make_catalog(ids, genre_of=lambda position: 1 + (position > 6)), shortlist=0
    )

    assert len(model.view("ratings")) == len(rows)
    assert -10 <= model.predict("new", "bad") < 0 < model.predict("new", "c0") <= 10
    if algorithm != "popular":
        assert sorted(fetch_column(model.recommend("u", 3))) == ["c3", "c4", "c5"]
