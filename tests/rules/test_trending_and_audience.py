"""The calls beyond one user's list: trending, audience, and those for a table of ids."""

from collections import defaultdict
from datetime import datetime, timedelta

import duckdb
import pyarrow
import pytest
from pytest import approx

import cfsql
from tests.support import fetch_column, make_clustered_ratings

END = datetime(2026, 6, 1)


@pytest.fixture(scope="module")
def shop_events():
    """Five weeks. `steady` has 40 buyers in each, `new` 30 in the last, and `fluke` two."""
    buyers = {"steady": [40] * 5, "new": [30, 1, 0, 0, 0], "old": [5, 60, 60, 60, 60], "fluke": [2]}
    events = [
        (f"{item}{week}-{user}", item, "purchase", 7 * week + user % 7)
        for item, weeks in buyers.items()
        for week, count in enumerate(weeks)
        for user in range(count)
    ]
    events += [("fan", "old", "purchase", day) for day in range(7)]
    events += [(f"bored{user}", "fluke", "impression", 0) for user in range(50)]
    events += [
        (f"sorry{n}", "fluke", event_type, 1)
        for n in range(50)
        for event_type in ("purchase", "return")
    ]
    rows = [
        {
            "user_id": user,
            "item_id": item,
            "event": event_type,
            "timestamp": END - timedelta(days=age),
        }
        for user, item, event_type, age in events
    ]
    return rows


def train_popular(rows):
    return cfsql.train(duckdb.connect(), pyarrow.Table.from_pylist(rows), algorithm="popular")


@pytest.fixture(scope="module")
def shop(shop_events):
    return train_popular(shop_events)


def test_trending_is_what_an_unknown_user_gets(model):
    assert model.trending(5).fetchall() == [row[1:4] for row in model.recommend(None, 5).fetchall()]
    assert fetch_column(model.trending(among=[3, 4, 5], excluding=[4]).order("1")) == [3, 5]


def test_days_count_each_buyer_once_and_no_return_or_impression(shop):
    expected = [("steady", 1, 40), ("new", 2, 30), ("old", 3, 6), ("fluke", 4, 2)]
    assert shop.trending(days=7).fetchall() == expected
    assert shop.trending(1, days=14).fetchall() == [("steady", 1, 80)]


def test_rising_is_the_lower_bound_of_growth(shop):
    ((item, _, growth),) = shop.trending(days=7, rising=True).fetchall()
    fraction = (
        growth * 78 / 401 / (1 + growth * 78 / 401)
    )  # of 78 buyers in the last week, and 401 earlier

    assert item == "new"
    assert (29 / 31 - fraction) / (fraction * (1 - fraction) / 31) ** 0.5 == approx(3)


@pytest.mark.slow
def test_misdated_row_and_bot_do_not_change_trending(shop, shop_events):
    misdated = [("fan", "fluke", END + timedelta(days=40))]
    bot = [("bot", f"other{number}", END) for number in range(1000)]
    model = train_popular(
        shop_events
        + [
            {"user_id": user, "item_id": item, "event": "purchase", "timestamp": time}
            for user, item, time in misdated + bot
        ]
    )
    ((item, _, growth),) = model.trending(days=7, rising=True).fetchall()

    assert model.info()["data_through"] == str(END)
    assert model.trending(4, days=7).fetchall() == shop.trending(days=7).fetchall()
    # The bot counts as three pairs beside the others' 78.
    assert (item, growth) == (
        "new",
        approx(shop.trending(days=7, rising=True).fetchall()[0][2] * 78 / 81),
    )
    assert fetch_column(model.trending(1)) == fetch_column(shop.trending(1))


@pytest.mark.slow
def test_days_need_times():
    model = cfsql.train(duckdb.connect(), make_clustered_ratings(), algorithm="popular")

    assert len(model.con.sql("FROM model.trending()")) == 10
    with pytest.raises(cfsql.CfsqlError, match="time_col="):
        model.trending(rising=True)
    with pytest.raises(duckdb.Error, match="trained with times"):
        model.con.sql("FROM model.trending(days := 3)").fetchall()


def test_an_audience_is_active_and_has_had_similar_items(model):
    assert_audience_scores(model, "exclude")


@pytest.mark.parametrize("seen", ["include", "only"])
def test_an_audience_can_have_users_who_had_the_item(als_model, seen):
    assert_audience_scores(als_model, seen)


def assert_audience_scores(model, seen):
    item, statistics = 3, model.manifest.statistics
    similarities = {
        other: max(score, 0) ** 3 for other, _, score in model.similar_items(item, 99).fetchall()
    }
    histories, end = defaultdict(dict), datetime.fromisoformat(statistics.data_through)
    for user, other, rating, event_count, _, time in model.view("ratings").fetchall():
        weight = max(rating - statistics.weight_origin, 0) / statistics.weight_unit
        decay = 0.5 ** ((end - time).days / (statistics.period_days / 4))
        histories[user][other] = (
            decay,
            weight * (event_count if other == item else similarities.get(other, 0)),
        )
    sums = {
        user: [*map(sum, zip(*history.values(), strict=True))]
        for user, history in histories.items()
    }
    affinity = {user: sums[user][1] / (len(history) + 3) for user, history in histories.items()}
    others = [user for user, history in histories.items() if item not in history]
    mean_affinity = sum(map(affinity.get, others)) / len(others)
    scores = {
        user: (len(history) * sums[user][0]) ** 0.5 * (affinity[user] / mean_affinity + 0.2)
        for user, history in histories.items()
        if seen == "include" or (item in history) == (seen == "only")
    }
    best = sorted(scores, key=scores.get, reverse=True)[:7]

    assert model.audience(item, 7, seen=seen).fetchall() == [
        (user, rank, approx(scores[user], rel=1e-5)) for rank, user in enumerate(best, 1)
    ]


def test_audience_omits_unknown_items_and_users_who_returned_the_item(shop):
    assert shop.audience("nothing").fetchall() == []
    assert not any("sorry" in user for user in fetch_column(shop.audience("fluke", 999), "user_id"))


def test_similar_items_for_a_table_are_those_of_each_item(model):
    expected = [(i, *row) for i in (2, 10) for row in model.similar_items(i, 4).fetchall()]
    rows = model.similar_items_for([10, 2, 777, 2], 4)

    assert rows.columns == ["item_id", "similar_item_id", "rank", "similarity"]
    assert rows.fetchall() == expected != []


def test_reasons_for_a_table_are_those_of_each_pair(model):
    pairs = [(2, 5), (1, 4), (1, 7), (2, 5), (999, 4), (1, 777)]
    table = pyarrow.table(list(zip(*pairs, strict=True)), ["user_id", "item_id"])
    expected = [
        (*pair, *row[:3], approx(row[3]))
        for pair in sorted(set(pairs))
        for row in model.reasons(*pair, 3).fetchall()
    ]

    assert model.reasons_for(table, 3).fetchall() == expected


def test_every_public_object_has_a_comment(model):
    described = model.con.sql(f"""
        SELECT name, comment FROM (
            SELECT schema_name, view_name AS name, comment FROM duckdb_views()
            UNION SELECT schema_name, function_name, comment FROM duckdb_functions()
        )
        WHERE schema_name = 'picks' AND NOT ends_with(name, '{model.manifest.build_tag}')
    """).fetchall()

    assert len(described) >= 18
    assert [name for name, comment in described if not comment] == []
