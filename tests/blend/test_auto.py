"""`auto` on simulated logs, each with one planted pattern, evaluated on the last tenth."""

import json
from datetime import datetime, timedelta
from functools import cache

import duckdb
import numpy as np
import pyarrow
import pytest

import cfsql
from cfsql.algorithms.auto import LearnedBlend, validation
from cfsql.algorithms.auto.signal_set import SignalSet
from cfsql.db.connection import RuntimeOptions
from cfsql.db.workspace import open_workspace

pytestmark = pytest.mark.slow

OPTIONS = {
    "factors": 16,
    "regularization": 10,
    "alpha": 1,
    "iterations": 4,
    "shortlist": 0,
    "threads": 1,
}
USER_COUNT, ITEM_COUNT, GROUP_COUNT, DAY_COUNT = 500, 300, 5, 40
CUTOFF = datetime(2026, 1, 1) + timedelta(days=36)


@cache
def simulate_events(pattern=None, seed=0):
    """Return one event per user and day: half by `pattern`, the rest mostly in the user's group."""
    random, rows = np.random.default_rng(seed), []
    for user in range(USER_COUNT):
        favorites, item = random.integers(ITEM_COUNT, size=3), 0
        for day in range(DAY_COUNT):
            planted = {
                "order": (7 * item + 1) % ITEM_COUNT,
                "habit": random.choice(favorites),
            }
            group_item = user % GROUP_COUNT + GROUP_COUNT * int(
                ITEM_COUNT / GROUP_COUNT * random.random() ** 2
            )
            item = group_item if random.random() < 0.8 else random.integers(ITEM_COUNT)
            if pattern and random.random() < 0.5:
                item = planted[pattern]
            time = datetime(2026, 1, 1) + timedelta(days=day, seconds=user)
            rows.append({"user_id": user, "item_id": int(item), "timestamp": time})
    return rows


def train_model(rows, **options):
    options = options or OPTIONS
    return cfsql.train(duckdb.connect(), pyarrow.Table.from_pylist(rows), "m", **options)


def compute_hit_rate(model, relevant, recent=None, n=10, **rules):
    """Return the fraction of the `relevant` pairs that are in their users' lists."""
    users = [
        {"user_id": u} | ({"recent": [recent[u]]} if recent else {}) for u in range(USER_COUNT)
    ]
    lists = model.recommend_for(pyarrow.Table.from_pylist(users), n, **rules)
    return len(relevant & set(lists.select("user_id, item_id").fetchall())) / len(relevant)


def select_pairs(rows, first, last=DAY_COUNT):
    start = datetime(2026, 1, 1)
    return {
        (row["user_id"], row["item_id"])
        for row in rows
        if first <= (row["timestamp"] - start).days <= last
    }


def train_before_cutoff(pattern, extra_rows=()):
    rows = simulate_events(pattern)
    past = [row for row in rows if row["timestamp"] < CUTOFF] + list(extra_rows)
    return rows, train_model(past), train_model(past, algorithm="als", **OPTIONS)


@pytest.fixture(scope="module")
def order_models():
    """The log ends with one user's burst of more than a tenth of its rows."""
    burst = [
        {
            "user_id": -1000,
            "item_id": second % ITEM_COUNT,
            "timestamp": CUTOFF + timedelta(seconds=second),
        }
        for second in range(2500)
    ]
    return train_before_cutoff("order", burst)


@pytest.fixture(scope="module")
def tiny_model():
    return train_model(simulate_events()[:120], threads=1)


def test_auto_learns_a_trend():
    random, start = np.random.default_rng(1), datetime(2026, 1, 1)
    # Ten items that hardly sold become popular six days before training, and stay popular.
    rising = [
        {"user_id": user, "item_id": ITEM_COUNT + int(random.integers(10)), "timestamp": time}
        for day in range(30, DAY_COUNT)
        for user in range(USER_COUNT)
        if random.random() < 0.15
        for time in [start + timedelta(days=day, hours=1)]
    ]
    rows = simulate_events() + rising
    past = [row for row in rows if row["timestamp"] < CUTOFF]
    auto, als = train_model(past), train_model(past, algorithm="als", **OPTIONS)
    relevant = select_pairs(rising, 36) - select_pairs(past, 0)

    assert json.loads(auto.info()["weights"])["ahead"]["trend"] > 0.3
    assert compute_hit_rate(auto, relevant) > compute_hit_rate(als, relevant) + 0.2


def test_auto_learns_a_sequence(order_models):
    rows, auto, als = order_models
    recent, relevant = (
        dict(select_pairs(rows, 36, 36)),
        select_pairs(rows, 37, 37) - select_pairs(rows, 0, 36),
    )

    assert (
        compute_hit_rate(auto, relevant, recent, n=1)
        > 0.3
        > 2 * compute_hit_rate(als, relevant, recent, n=1)
    )
    assert auto.recommend(None, 1, recent=[10]).fetchall()[0][1] == 71


def test_burst_of_one_user_does_not_disable_learning(order_models):
    scores = json.loads(order_models[1].info()["validation_ndcg"])

    assert scores["auto"] > scores["popular"] > 0


def test_auto_learns_repeats():
    rows, auto, als = train_before_cutoff("habit")
    relevant = select_pairs(rows, 36, 36)

    assert compute_hit_rate(auto, relevant, n=3, seen="include") > 0.42
    assert compute_hit_rate(als, relevant, n=3, seen="include") < 0.35


def test_auto_matches_als_without_a_pattern():
    rows, auto, als = train_before_cutoff(None)
    relevant = select_pairs(rows, 36) - select_pairs(rows, 0, 35)

    assert compute_hit_rate(auto, relevant) > 0.98 * compute_hit_rate(als, relevant)


@pytest.mark.parametrize("has_catalog", [False, True])
def test_trial_tables_do_not_depend_on_held_out_events(monkeypatch, has_catalog):
    tables = ["item_factors", "user_factors", "fold_in", "item_links", "timeline"]
    tables += ["habit_items", "item_features", "sequence_inputs", "sequence_outputs"]
    tables += ["predicted_vectors", "profiles", "freshness"] if has_catalog else []
    catalog = [
        {
            "item_id": item,
            "group": f"group {item % GROUP_COUNT}",
            "published_at": datetime(2026, 1, 1) + timedelta(days=item % DAY_COUNT),
        }
        for item in range(ITEM_COUNT)
    ]
    options = OPTIONS | ({"items": pyarrow.Table.from_pylist(catalog)} if has_catalog else {})
    snapshots, collect_examples = [], validation._collect_examples

    def record_tables(trial, *rest):
        con = trial.context.workspace.con
        rounded = "SELECT item_idx, [round(x, 6) FOR x IN features] FROM item_features"
        queries = [rounded if name == "item_features" else f"FROM {name}" for name in tables]
        snapshots.append([con.sql(query).order("ALL").fetchall() for query in queries])
        return collect_examples(trial, *rest)

    monkeypatch.setattr(validation, "_collect_examples", record_tables)
    rows = simulate_events("order")[: 150 * DAY_COUNT]
    # Each user gets the future of another, so the sizes and the times of the data stay.
    other_future = [
        row | {"item_id": rows[(index + DAY_COUNT) % len(rows)]["item_id"]}
        if row["timestamp"] > CUTOFF + timedelta(seconds=1)
        else row
        for index, row in enumerate(rows)
    ]
    learned = [train_model(each, **options).info()["weights"] for each in (rows, other_future)]

    assert learned[0] != learned[1]
    for name, one, other in zip(tables, *snapshots, strict=True):
        assert one, name
        assert one == other, name


def test_unknown_recent_items_are_ignored(tiny_model):
    model = tiny_model

    assert model.recommend(1, recent=[9999]).fetchall() == model.recommend(1).fetchall()
    with_unknown, without = (model.recommend(1, recent=items) for items in ([5, 9999], [5]))
    assert with_unknown.fetchall() == without.fetchall()


def test_returned_item_does_not_affect_sequence_scores():
    rows = [row | {"quantity": 1} for row in simulate_events("order")[:150]]
    last = rows[DAY_COUNT - 1] | {"item_id": rows[-1]["item_id"], "timestamp": datetime(2026, 3, 1)}
    returned = last | {"quantity": -1, "timestamp": datetime(2026, 3, 2)}
    others = [row for row in rows if (row["user_id"], row["item_id"]) != (0, last["item_id"])]
    options = {"algorithm": "sequence", "feedback": "implicit"}
    lists = [
        train_model(each, **options).recommend(0, 5, excluding=[last["item_id"]]).fetchall()
        for each in (others, [*others, last, returned])
    ]

    assert lists[0] == lists[1]


def test_tiny_data_uses_default_weights(tiny_model):
    info = tiny_model.info()

    assert info["validation_ndcg"] is None
    assert json.loads(info["weights"])["ahead"]["neighbors"] == 1


def test_signal_without_effect_is_not_stored(monkeypatch, order_models):
    def list_tables(model):
        return " ".join(name for (name,) in model.con.sql("SHOW TABLES FROM m").fetchall())

    assert "item_links" in list_tables(order_models[1])
    monkeypatch.setattr(validation, "_MIN_EFFECT", 100)
    model = train_model(simulate_events("order")[: 150 * DAY_COUNT])

    assert "item_links" not in list_tables(model)
    assert json.loads(model.info()["weights"])["next"].keys() == {"als", "trend"}
    assert len(model.recommend(1, recent=[3])) == 10


@pytest.mark.parametrize("seen", ["exclude", "include"])
def test_sql_and_the_batch_scorer_agree_with_learned_weights(order_models, seen):
    from cfsql.client.batch import recommend_many
    from cfsql.client.rules import Rules

    model = order_models[1]
    users = model.con.sql(
        "SELECT range AS user_id, if(range % 2 = 0, [range % 7, 20], NULL) AS recent"
        " FROM range(-5, 60)"
    )
    users.create_view("requested_users")
    in_sql = model.con.sql(f"FROM m.recommend_for('requested_users', seen := '{seen}')").fetchall()
    batch = recommend_many(
        model.con, model.manifest, users, Rules.parse(model.con, model.name, 10, seen=seen)
    )

    assert batch.fetchall() == in_sql


def test_tied_links_are_truncated_to_their_limit():
    with open_workspace(RuntimeOptions()) as workspace:
        one_basket = "0 AS user_idx, range AS item_idx, 1e0 AS weight, NULL AS last_at"
        workspace.create_table_as("ratings", f"SELECT {one_basket} FROM range(300)")
        one_item = "0 AS source, range AS target, 1::FLOAT AS weight"
        workspace.create_table_as("transitions", f"SELECT {one_item} FROM range(1, 300)")
        neighbors = workspace.build_relation(
            "algorithms/neighbors/links.sql", max_items=300, exponent=1
        )
        successors = workspace.build_relation("algorithms/sequence/links.sql", item_count=300)

        assert len(neighbors.filter("key = 0")) == 100
        assert len(successors.filter("key = 0")) == 200


def test_neighbor_links_equal_dense_formula():
    likes = (np.random.default_rng(0).random((30, 12)) < 0.4).astype(float)
    likes = likes[likes.any(axis=1)]
    counts = likes.sum(axis=0)
    weights = likes.T @ (likes / likes.sum(axis=1, keepdims=True) ** 0.5)
    weights *= (1 - np.eye(12)) / counts[:, None] ** 0.7 / counts**0.5
    with open_workspace(RuntimeOptions()) as workspace:
        pairs = pyarrow.table(dict(zip(["user_idx", "item_idx"], likes.nonzero(), strict=True)))
        workspace.con.from_arrow(pairs).select("*, 1e0 AS weight, NULL AS last_at").create(
            "ratings"
        )
        links = workspace.build_relation(
            "algorithms/neighbors/links.sql", max_items=12, exponent=1.5
        )
        actual = np.zeros((12, 12))
        for key, item, weight in links.fetchall():
            actual[key, item] = weight

    assert actual == pytest.approx((weights / weights.sum(axis=0) ** 0.4) ** 1.5, rel=1e-5)


def test_learned_blend_uses_the_stored_keys():
    document = {
        "signals": {
            "features": ["als"],
            "has_order": True,
            "has_repeats": False,
            "half_lives": [1e9],
            "neighbor_exponent": 1.5,
        },
        "weights": [[1.0]],
        "scales": [[2.0]],
        "priors": [[3.0]],
        "repeats": [[4.0]],
        "validation": {"auto": 0.5},
    }
    signal_set = SignalSet(["als"], has_order=True, has_repeats=False, half_lives=[1e9])
    blend = LearnedBlend(signal_set, [[1.0]], [[2.0]], [[3.0]], [[4.0]], {"auto": 0.5})

    assert LearnedBlend.from_json(document) == blend
    assert blend.to_json() == document
    del document["signals"]["neighbor_exponent"]
    assert LearnedBlend.from_json(document).signal_set.neighbor_exponent == 1
