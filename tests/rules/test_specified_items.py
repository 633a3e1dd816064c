"""`rank_items` and `explain_score`, against the full list of `recommend`."""

import pytest

from tests.rules.conftest import format_text_id, ranking_algorithms
from tests.support import fetch_column

REQUESTS = [(1, None), (1, [3, 6]), (None, [3, 6]), (999, None)]


def fetch_full_list(model, user, recent):
    return model.recommend(user, 40, seen="include", recent=recent).fetchall()


@ranking_algorithms
def test_rank_items_orders_each_id_once_with_unknown_ids_last(model):
    items = [77, 5, 3, "x", 1, 3, None, 55, 40, 77, "y", 6]
    for user, recent in REQUESTS:
        known = [
            (row[1], *row[3:]) for row in fetch_full_list(model, user, recent) if row[1] in items
        ]
        unknown = [(item, 0, "unknown") for item in (77, None, 55, None)]
        expected = [(item, rank, *rest) for rank, (item, *rest) in enumerate(known + unknown, 1)]
        assert model.rank_items(user, items, recent=recent).fetchall() == expected


def test_rank_items_takes_an_empty_list_a_subquery_or_a_column(als_model):
    expected = als_model.rank_items(1, [1, 2, 3]).fetchall()
    subquery = "(SELECT list(item_id) FROM picks.items WHERE item_id < 4)"
    lateral = "SELECT ranked.* FROM (VALUES (1, [1, 2, 3])) AS pages (id, ids), picks.rank_items(pages.id, pages.ids) AS ranked ORDER BY rank"

    assert als_model.rank_items(1, []).fetchall() == []
    assert als_model.con.sql("FROM picks.rank_items(1, NULL)").fetchall() == []
    assert als_model.con.sql(f"FROM picks.rank_items(1, {subquery})").fetchall() == expected
    assert als_model.con.sql(lateral).fetchall() == expected


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["auto"], indirect=True)
def test_rank_items_preserves_text_ids(model, text_model):
    expected = [*map(format_text_id, fetch_column(model.rank_items(1, [1, 2, 3, 4]))), "new"]
    items = ["new", *map(format_text_id, [1, 2, 3, 4])]
    assert fetch_column(text_model.rank_items(format_text_id(1), items)) == expected


@ranking_algorithms
def test_contributions_add_up_to_the_score(model, algorithm):
    for user, recent in REQUESTS:
        rows = fetch_full_list(model, user, recent)
        for _, item, _, score, method in (rows[0], rows[-1]):
            terms = dict(model.explain_score(user, item, recent=recent).fetchall())
            assert sum(terms.values()) == pytest.approx(score, abs=1e-5)
            if method == "popular" or algorithm not in ("auto", "hybrid"):
                assert list(terms) == [method]
    assert model.explain_score(1, 777).fetchall() == []


def test_auto_explains_by_signal_with_a_repeat_term_only_for_history_items(get_model):
    model = get_model("auto")
    rated_item = fetch_column(model.recommend(1, 1, seen="only"))[0]
    new_item = fetch_column(model.recommend(1, 1, recent=[3]))[0]
    signals = {"als", "neighbors", "sequence", "sequence_vectors", "content", "trend"}
    new_terms, rated_terms = (
        dict(model.explain_score(1, item, recent=[3]).fetchall()) for item in (new_item, rated_item)
    )

    assert {"als", "sequence", "trend"} <= set(new_terms) <= signals
    assert set(rated_terms) == set(new_terms) | {"habit"}
    assert list(new_terms.values()) == sorted(new_terms.values(), reverse=True)
