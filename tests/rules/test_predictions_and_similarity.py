import numpy as np
import pyarrow
import pytest

from tests.rules.conftest import parametrize_algorithms, personalized_algorithms, ranking_algorithms
from tests.support import fetch_column, make_clustered_ratings, parse_ratings


def test_predict_for_returns_a_rating_on_the_scale_for_each_row(model, algorithm):
    pairs = [
        (1, 2),
        (999, 2),
        (1, 999),
        (None, None),
        (1, 2),
        *((u, i) for u in (5, 4) for i in range(1, 41)),
    ]
    table = pyarrow.Table.from_pylist(
        [{"note": n, "user_id": u, "item_id": i} for n, (u, i) in enumerate(pairs)]
    )
    rows = model.predict_for(table).to_dicts()
    assert list(rows[0]) == ["note", "user_id", "item_id", "predicted", "method"]
    assert [row["note"] for row in rows] == list(range(len(pairs)))
    assert all(1 <= row["predicted"] <= 5 for row in rows)
    assert [row["method"] for row in rows[1:4]] == ["baseline"] * 3
    assert {row["method"] for row in rows} <= {algorithm, "baseline"}
    assert rows[3]["predicted"] == pytest.approx(np.mean(make_clustered_ratings()["rating"]))
    assert rows[0]["predicted"] == rows[4]["predicted"] == model.predict(1, 2)


def test_predict_takes_columns_of_any_name(model):
    rows = model.con.sql("""
        SELECT picks.predict(item_id, user_id) FROM (VALUES (2, 1), (999, 3)) AS pairs (user_id, item_id)
        ORDER BY user_id
    """).fetchall()
    assert rows == [(model.predict(1, 2),), (model.predict(3, 999),)]


@pytest.mark.parametrize("entity_type", ["item", "user"])
def test_similar_entities_are_in_the_same_cluster(model, entity_type):
    rows = getattr(model, f"similar_{entity_type}s")(3, 3).to_dicts()
    assert [list(row) for row in rows] == [[f"{entity_type}_id", "rank", "similarity"]] * 3
    assert all(row[f"{entity_type}_id"] % 3 == 0 and row[f"{entity_type}_id"] != 3 for row in rows)
    assert rows[0]["similarity"] >= rows[1]["similarity"] >= rows[2]["similarity"] > 0
    assert getattr(model, f"similar_{entity_type}s")(999).fetchall() == []


def test_similar_items_apply_rules_before_the_top_n(model):
    best = fetch_column(model.similar_items(3, 6))
    assert fetch_column(model.similar_items(3, 3, among=best[2:], excluding=[best[3]])) == [
        best[2],
        *best[4:],
    ]


@personalized_algorithms
def test_reasons_are_stored_ratings_in_the_same_cluster(model):
    (item,) = fetch_column(model.recommend(3, 1))
    rows = model.reasons(3, item, 3).fetchall()
    known = {tuple(row.values()) for row in make_clustered_ratings().to_pylist()}
    assert len(rows) == 3 and all(row[:3] in known and row[1] % 3 == 0 for row in rows)
    assert rows[0][3] >= rows[1][3] >= rows[2][3] > 0
    assert model.reasons(999, item).fetchall() == []


@pytest.mark.slow
@parametrize_algorithms(excluded=["sequence", "content"])  # no order, and no shared attribute
def test_one_row_makes_a_working_model(train):
    model = train(parse_ratings("u: a=4"))
    assert model.recommend("u").fetchall() == model.similar_items("a").fetchall() == []
    assert fetch_column(model.recommend("v")) == ["a"]
    assert model.predict("u", "a") == model.predict("v", "b") == 4
    assert len(model.recommend_all(seen="include")) == 1


@personalized_algorithms
def test_recent_items_are_the_reasons_of_an_anonymous_user(model, algorithm):
    recent = [3, 6, 9]
    (item,) = fetch_column(model.recommend(None, 1, recent=recent))
    rows = model.reasons(999, item, 99, recent=[777, *recent]).fetchall()

    assert rows
    assert model.reasons(None, item, 99, recent=recent).select("#2, #3, #4").fetchall() == [
        row[1:] for row in rows
    ]
    if algorithm == "user-knn":  # whose reasons are the neighbors' ratings
        assert {row[:3] for row in rows} <= set(
            model.view("ratings").select("#1, #2, #3").fetchall()
        )
    else:
        assert {row[:3] for row in rows} <= {(999, each, None) for each in recent}
    if algorithm in ("user-knn", "item-knn", "ease", "sequence"):
        ((*_, score, _),) = model.recommend(None, 1, recent=recent).fetchall()
        assert sum(row[3] for row in rows) == pytest.approx(score, rel=1e-5)


@ranking_algorithms
def test_rule_columns_of_similar_items_for_apply_to_each_item(model, monkeypatch):
    rules = {3: (list(range(1, 30)), [6]), 4: ([3, 5, 7, 777], []), 5: ([], [])}
    rows = [(item, *lists) for item, lists in rules.items()] + [(4, [10], [5]), (777, [1], [])]
    table = pyarrow.table(list(zip(*rows, strict=True)), ["item_id", "among", "excluding"])
    rules[4] = ([3, 5, 7, 10], [5])  # the lists of an item's rows are concatenated
    monkeypatch.setattr("cfsql.client.model.MAX_PAIRS_PER_QUERY", 800)  # one list for each batch
    for reranking in ({}, {"diversity": 0.5}):
        expected = [
            (item, *row)
            for item, (among, excluding) in rules.items()
            for row in model.similar_items(
                item, 4, among=among, excluding=[9, *excluding], **reranking
            ).fetchall()
        ]
        assert {row[0] for row in expected} == {3, 4}
        assert model.similar_items_for(table, 4, excluding=[9], **reranking).fetchall() == expected
