"""`sequence` against counts in Python, and the order of events that it and `auto` store."""

import math
import random
from collections import Counter

import duckdb
import pyarrow
import pytest

import cfsql
from tests.support import fetch_column, make_clustered_ratings

_random = random.Random(0)
PATHS = {user: _random.choices(range(1, 16), k=_random.randint(1, 9)) for user in range(1, 31)}


def make_events(paths, first_step=0):
    rows = [
        {"user_id": user, "item_id": item, "step": step}
        for user, path in paths.items()
        for step, item in enumerate(path, first_step)
    ]
    return pyarrow.Table.from_pylist(rows)


def train(rows, algorithm="sequence", **options):
    options |= {"algorithm": algorithm, "order_col": "step", "feedback": "binary"}
    return cfsql.train(duckdb.connect(), rows, "picks", **options)


def compute_expected_scores(paths, history, recent=(), window=10):
    events, pairs = Counter(item for path in paths.values() for item in path), Counter()
    for path in paths.values():
        for index, later in enumerate(path):
            for gap, earlier in enumerate(path[:index][::-1][:window]):
                if earlier != later:
                    damping = math.sqrt((events[earlier] + 5) * (events[later] + 5))
                    pairs[earlier, later] += (gap + 1) ** -1.25 / damping
    scores = Counter()
    stored = [(history[::-1].index(item) + len(recent), item) for item in set(history)]
    for back, item in [*stored, *enumerate(recent[::-1])]:
        ahead, behind = (decay**back * (decay**back >= 0.02) for decay in (0.65, 0.4))
        for other in events:
            scores[other] += ahead * pairs[item, other] + behind * pairs[other, item]
    return pytest.approx(+scores, rel=1e-5)


def fetch_scores(model, user, recent=None):
    rows = model.recommend(user, 99, seen="include", recent=recent).filter("method = 'sequence'")
    return dict(rows.select("item_id, score").fetchall())


@pytest.fixture(scope="session")
def paths_model():
    with train(make_events(PATHS)) as model:
        yield model


@pytest.mark.slow
def test_scores_are_the_damped_counts_of_ordered_pairs(paths_model):
    for window, model in ((10, paths_model), (2, train(make_events(PATHS), window=2))):
        for user in range(1, 7):
            assert fetch_scores(model, user) == compute_expected_scores(
                PATHS, PATHS[user], window=window
            )


def test_recent_items_continue_the_timeline(paths_model):
    for user, recent in ((None, [1, 2, 3]), (None, [3, 2, 3]), (1, [4]), (1, PATHS[1][-1:])):
        assert fetch_scores(paths_model, user, recent) == compute_expected_scores(
            PATHS, PATHS.get(user, []), recent
        )


@pytest.mark.slow
def test_a_basket_pairs_its_items_once_at_half_weight():
    rows = pyarrow.table({"user_id": [1, 1, 1], "item_id": [1, 2, 3], "step": [0, 0, 1]})
    assert fetch_scores(train(rows), None, [1]) == pytest.approx({2: 0.5 / 6, 3: 1 / 6})


@pytest.mark.slow
def test_reasons_are_the_terms_of_the_score():
    model = train(make_events({1: [1, 2, 3], 2: [1, 2]}))
    rows = model.reasons(2, 3).fetchall()
    assert [row[1] for row in rows] == [2, 1]
    assert sum(row[3] for row in rows) == pytest.approx(fetch_scores(model, 2)[3], rel=1e-5)


@pytest.mark.slow
def test_reasons_include_items_that_follow_the_item():
    model = train(make_events({1: [1, 2], 2: [2]}))
    assert fetch_column(model.recommend(2), "method") == ["sequence"]
    assert fetch_column(model.reasons(2, 1)) == [2]


def test_events_without_an_order_are_rejected():
    with pytest.raises(cfsql.CfsqlError, match="order_col="):
        cfsql.train(duckdb.connect(), make_clustered_ratings(), "picks", algorithm="sequence")


@pytest.mark.slow
def test_an_update_and_an_erasure_count_as_training_would():
    model, later = train(make_events(PATHS)), {1: [7, 20], 99: [20, 2, 5]}
    assert cfsql.update(model, make_events(later, first_step=100)) == 5
    paths = PATHS | {1: PATHS[1] + later[1], 99: later[99]}
    for user in (1, 2, 99):
        assert fetch_scores(model, user) == compute_expected_scores(paths, paths[user])
    assert cfsql.forget(model, [99]) == 1
    del paths[99]
    assert fetch_scores(model, 1) == compute_expected_scores(paths, paths[1])


@pytest.mark.slow
def test_auto_follows_the_order_of_an_update():
    paths = {user: [(user + step) % 20 for step in range(5)] for user in range(40)}
    model = train(make_events(paths), "auto")
    cfsql.update(model, make_events({98: [3, 13], 99: [13, 3]}))
    assert fetch_column(model.recommend_for([98, 99], 1, among=[4, 14])) == [14, 4]


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["auto", "sequence"])
def test_no_table_has_a_trace_of_a_forgotten_user(algorithm):
    def read_tables(model):
        names = model.con.sql("SELECT table_name FROM duckdb_tables()").fetchall()
        return {
            name.rpartition("_")[0]: model.con.sql(f"FROM picks.{name} ORDER BY ALL").fetchall()
            for (name,) in names
            if f"_{algorithm}_" in name
        }

    model = train(make_events(PATHS | {0: [1, 77, 2, 77, 3]}), algorithm)
    before = read_tables(model)
    assert cfsql.forget(model, [0]) == 1
    expected_tables = read_tables(train(make_events(PATHS), algorithm, **model.manifest.options))
    assert read_tables(model) == expected_tables
    assert before[f"cfsql_{algorithm}_timeline"] != expected_tables[f"cfsql_{algorithm}_timeline"]
