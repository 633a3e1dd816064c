"""To an algorithm that ignores order, a user's stored and recent items are one set."""

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def skip_sequential_algorithms(algorithm):
    if algorithm in ("auto", "sequence"):
        pytest.skip("a repeated item is one more step")


def fetch_scores(model, user, recent):
    rows = model.recommend(user, 40, recent=recent).select("item_id, score").fetchall()
    return dict(rows)


def test_item_that_is_recent_twice_counts_once(model):
    expected = fetch_scores(model, None, [1, 2])
    assert fetch_scores(model, None, [1, 1, 2, 1]) == pytest.approx(expected)


def test_item_that_is_stored_and_recent_counts_once(model):
    get_name = model.manifest.object_names.get_internal_name
    ((user, (first, second, *_)),) = model.con.sql(f"""
        SELECT user_id, list(item_id ORDER BY item_id) AS item_ids
        FROM {get_name("ratings")}
        JOIN {get_name("users")} USING (user_idx) JOIN {get_name("items")} USING (item_idx)
        WHERE weight = 1 AND seen  -- as a recent item is
        GROUP BY user_id ORDER BY len(item_ids) DESC, user_id LIMIT 1
    """).fetchall()
    expected = fetch_scores(model, user, [first])
    assert fetch_scores(model, user, [second]) == pytest.approx(expected)
