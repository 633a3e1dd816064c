"""How each event type counts."""

import logging
from collections import defaultdict
from random import Random

import duckdb
import pyarrow
import pytest

import cfsql
from cfsql import CfsqlError
from cfsql.sources.event_names import EventMeaning, classify_event_type
from cfsql.training.config import EventOptions
from cfsql.training.interactions import EventType
from tests.support import fetch_column

LOG = """FROM (VALUES
    (1, 'a', 'view'), (1, 'a', 'View'), (1, 'b', 'view'), (1, 'b', 'cart'), (1, 'b', 'purchase'),
    (1, 'c', 'cart'), (1, 'c', 'remove_from_cart'), (1, 'c', 'view'), (1, 'd', 'poke'),
    (2, 'c', 'cart'), (2, 'c', 'remove_from_cart'), (2, 'c', 'cart'), (2, 'd', 'remove_from_cart')
) AS events (user_id, item_id, event_type)"""
LOG_VALUES = {(1, "a"): 2, (1, "b"): 15, (1, "c"): 1, (1, "d"): 1, (2, "c"): 4}


@pytest.fixture
def con():
    with duckdb.connect() as con:
        yield con


def train_popular(con, source=LOG, **options):
    return cfsql.train(con, source, "picks", algorithm="popular", **options)


def fetch_values(model):
    return {(user, item): value for user, item, value, *_ in model.view("ratings").fetchall()}


def select_event(user, item, event_type):
    return f"SELECT {user} AS user_id, '{item}' AS item_id, '{event_type}' AS event_type"


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (
            "view,view_item,PageView,clicks,return_visit,play,track_order,return_to_product",
            EventMeaning(1, "view"),
        ),
        ("addtocart,add_to_cart,carts,Product Added,ADDTOBAG,add2cart", EventMeaning(4, "cart")),
        ("like,thumbs_up,favorites,Liked,up", EventMeaning(4, "like")),
        ("begin_checkout,InitiateCheckout,checkout_step_completed", EventMeaning(4, "checkout")),
        ("BOOKMARK,Product Added to Wish List", EventMeaning(4, "save")),
        (
            "purchase,buy,transactions,orders,Order-Completed,Placed Order,returning_purchase,"
            "gift_purchase,checkout_completed,pre-order,repurchase",
            EventMeaning(10, "purchase"),
        ),
        ("dislike,thumbsDown,not_interested,hide,dislike_recipe", EventMeaning(-10, "dislike")),
        ("refunds,returned,order_cancelled,refund_issued", EventMeaning(-10, "return")),
        ("remove_from_cart,removefromcart,Product Removed", EventMeaning(-4, "cart", True)),
        ("unlike,unfavorited,like_removed", EventMeaning(-4, "like", True)),
        ("remove_from_queue", EventMeaning(-1, "queue", True)),
        (
            "purchase_failed,purchasefailed,order_page_view,paid_click,sort_order,view_cart,"
            "purchase_intent,begin_purchase,transaction_declined,cart_abandoned,sale_banner,"
            "voided_transaction,want_to_buy,order_issue,add_to_order",
            EventMeaning(1),
        ),
        (
            "not_liked,no_purchase,didn't buy,refund_failed,return_home,dislike_click,ad_block,"
            "unpaid,order_unconfirmed,content_block,return_requested",
            EventMeaning(0),
        ),
        ("poke,sign_up,scroll_down,cartoon,notify,likelihood,border,savery", None),
    ],
)
def test_event_type_names_are_classified_by_word(names, expected):
    actual = {name: classify_event_type(name) for name in names.split(",")}
    assert actual == dict.fromkeys(actual, expected)


def test_event_options_and_types_serialize_to_the_stored_keys():
    options = {"event": ["view=2"], "seen_event": ["buy"]}
    assert EventOptions.from_json(options) == EventOptions(("view=2",), ("buy",))
    assert EventOptions.from_json(options).to_json() == options
    assert EventOptions.from_json({}) == EventOptions()
    stored = {
        "weight": -4,
        "is_seen": False,
        "action": "cart",
        "is_removal": True,
        "is_ambiguous": False,
    }
    assert vars(EventType.from_json(stored)) == EventType.from_json(stored).to_json() == stored


@pytest.mark.slow
def test_types_are_weighted_and_the_weights_are_logged(con, caplog):
    caplog.set_level(logging.INFO)
    model = train_popular(con)
    assert fetch_values(model) == LOG_VALUES
    assert (
        "cart = 4, view = 1, remove_from_cart undoes cart, poke = 1, purchase = 10" in caplog.text
    )
    assert sorted(fetch_column(model.recommend(1))) == ["a", "c", "d"]
    assert sorted(fetch_column(model.recommend(2))) == ["a", "b", "c", "d"]


def make_cart_events(seed):
    random = Random(seed)
    names = [
        "cart",
        "cart",
        "remove_from_cart",
        "remove_from_cart",
        "like",
        "unlike",
        "view",
        "buy",
    ]
    rows = []
    for step in range(1500):
        name, quantity = random.choice(names), random.randint(1, 3)
        if name == "cart" and random.random() < 0.2:
            quantity = -quantity
        user, item = random.randint(1, 20), random.randint(1, 12)
        rows.append(
            {"user_id": user, "item_id": item, "event": name, "quantity": quantity, "nth": step}
        )
    return rows


@pytest.mark.slow
def test_a_removal_undoes_only_earlier_events_of_its_action(con):
    rows, quantities = make_cart_events(seed=0), defaultdict(lambda: defaultdict(int))
    for row in rows:
        pair = quantities[row["user_id"], row["item_id"]]
        name = {"remove_from_cart": "cart", "unlike": "like"}.get(row["event"], row["event"])
        change = row["quantity"] if name == row["event"] else -row["quantity"]
        pair[name] = max(0, pair[name] + change)
    weights = {"cart": 4, "like": 4, "view": 1, "buy": 10}
    totals = {
        key: sum(weights[name] * quantity for name, quantity in pair.items())
        for key, pair in quantities.items()
    }
    Random(1).shuffle(rows)
    model = train_popular(con, pyarrow.Table.from_pylist(rows), order_col="nth")
    assert fetch_values(model) == {key: total for key, total in totals.items() if total}
    unseen = {(user, item) for user, item, *_ in model.recommend_all(12).fetchall()}
    assert unseen >= {key for key, pair in quantities.items() if not pair["buy"]}
    assert unseen.isdisjoint(key for key, pair in quantities.items() if pair["buy"])


@pytest.mark.slow
def test_event_and_seen_event_options_apply_to_updates(con):
    weights = "{'view': 2, 'poke': 0, 'remove_from_cart': -4}"
    options = f"algorithm = 'popular', event = {weights}, seen_event = ['view']"
    cfsql.execute(con, f"CREATE MODEL picks OPTIONS ({options}) AS {LOG}")
    model = cfsql.open_model("picks", con)
    cfsql.update(model, select_event(2, "a", "view"))
    assert fetch_values(model) == {(1, "a"): 4, (1, "b"): 16, (2, "a"): 2, (2, "c"): 4}
    assert sorted(fetch_column(model.recommend(2))) == ["b", "c"]


@pytest.mark.slow
def test_all_types_stay_seen_when_an_update_adds_the_first_purchase(con, caplog):
    model = train_popular(con, f"{LOG} WHERE event_type <> 'purchase'")
    assert fetch_column(model.recommend(1)) == []
    batch = [(2, "a", "purchase"), (2, "b", "sort_order"), (2, "d", "click")]
    cfsql.update(model, " UNION ALL ".join(select_event(*row) for row in batch))
    assert fetch_column(model.recommend(1)) == []
    assert fetch_column(model.recommend(2)) == ["b"]
    assert (
        "ambiguous names, and so count as no purchase, like or dislike: sort_order" in caplog.text
    )


@pytest.mark.slow
def test_a_seen_type_with_no_weight_hides_its_items(con):
    rows = [
        (2, "a", "impression"),
        (2, "b", "impression"),
        (2, "b", "view"),
        (3, "a", "impression"),
    ]
    source = " UNION ALL ".join([LOG, *(select_event(*row) for row in rows)])
    model = train_popular(con, source, seen_event=["impression"])
    assert fetch_values(model) == LOG_VALUES | {(2, "b"): 1}
    assert sorted(fetch_column(model.recommend(2))) == ["c", "d"]
    assert sorted(fetch_column(model.recommend(3))) == ["b", "c", "d"]


@pytest.mark.slow
def test_store_preserves_event_types_and_steps(con, tmp_path):
    cfsql.load("SELECT 3 AS user_id, 'a' AS item_id", tmp_path / "store", con=con)
    ordered = f"SELECT *, row_number() OVER () AS nth {LOG}"
    cfsql.load(ordered, tmp_path / "store", con=con, event_col="event_type", order_col="nth")
    stored = con.sql(f"SELECT event, step FROM '{tmp_path}/store/*.parquet'").fetchall()
    assert stored[:3] == [(None, None), ("view", 1), ("View", 2)]
    assert fetch_values(train_popular(con, tmp_path / "store")) == LOG_VALUES | {(3, "a"): 1}


@pytest.mark.slow
def test_the_last_rating_by_order_column_wins(con):
    source = "FROM (VALUES (1, 1, 5, 2), (1, 1, 1, 1)) AS t (user_id, item_id, rating, nth)"
    assert fetch_values(train_popular(con, source, order_col="nth")) == {(1, 1): 5}


@pytest.mark.slow
def test_a_returned_item_is_not_recommended_to_its_buyer(con):
    source = "FROM (VALUES (1, 1, 2), (1, 2, 1), (2, 1, 1), (2, 3, 1)) AS t (user_id, item_id, qty)"
    model = train_popular(con, source)
    cfsql.update(model, "SELECT 1 AS user_id, 1 AS item_id, -2 AS qty")
    assert fetch_column(model.recommend(1)) == [3]


RATED = f"SELECT *, 4 AS rating {LOG}"


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (LOG, {"event": "view"}, "TYPE=WEIGHT"),
        ("SELECT 1 AS user_id, 1 AS item_id", {"event": "view=1"}, "has no event types"),
        (RATED, {"event": "view=3", "event_col": "event_type"}, "has explicit ratings"),
        (RATED, {"seen_event": "view", "event_col": "event_type"}, "has explicit ratings"),
    ],
    ids=["no weight", "no types", "weighted ratings", "seen ratings"],
)
def test_event_options_without_effect_raise(con, source, options, message):
    with pytest.raises(CfsqlError, match=message):
        train_popular(con, source, **options)
