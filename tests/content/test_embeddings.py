"""Embedding columns of `items`: their forms, their validation, and their effect on results."""

import json

import numpy as np
import pyarrow
import pytest

import cfsql
from tests.support import fetch_column, make_clustered_ratings

pytestmark = pytest.mark.slow

ITEM_COUNT = 60  # those above 40 have no ratings


def make_vectors(item_ids):
    """Return vectors near one of three centers, by ID modulo 3, that share a large offset."""
    centers = np.random.default_rng(0).normal(size=(3, 16))
    noise = np.random.default_rng(1).normal(scale=0.3, size=(len(item_ids), 16))
    return (5 + centers[np.array(item_ids) % 3] + noise).round(3).tolist()


def make_items(item_ids=range(1, ITEM_COUNT + 1)):
    return pyarrow.table({"item_id": item_ids, "vector": make_vectors(item_ids)})


def train(con, items, algorithm="content"):
    return cfsql.train(con, make_clustered_ratings(), "m", items=items, algorithm=algorithm)


def fetch_similarities(model):
    matrix = np.zeros((ITEM_COUNT + 1, ITEM_COUNT + 1))
    for item, other, _, similarity in model.view("similarities").fetchall():
        matrix[item, other] = similarity
    return matrix


def test_every_form_gives_same_similarities(con, tmp_path):
    con.from_arrow(make_items()).create("items")
    con.execute("UPDATE items SET vector = NULL WHERE item_id = 7")
    expected = fetch_similarities(train(con, "items"))
    assert expected[1, 4] > 0
    assert not expected[7].any()
    sources = [
        f"SELECT item_id, {value} AS vector FROM items"
        for value in ("vector::FLOAT[]", "vector::FLOAT[16]", "to_json(vector)", "vector::VARCHAR")
    ]
    for name, options in (("items.csv", "(NULLSTR 'N/A')"), ("items.json", "")):
        con.execute(f"COPY items TO '{tmp_path / name}' {options}")
        sources.append(tmp_path / name)
    for source in sources:
        assert fetch_similarities(train(con, source)) == pytest.approx(expected, abs=1e-4), source


def test_neighbors_approximate_those_of_exact_cosine(con):
    random = np.random.default_rng(0)
    vectors = random.normal(size=(3000, 5)) @ random.normal(size=(5, 32))
    model = train(con, pyarrow.table({"item_id": range(3000), "vector": vectors.tolist()}))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    recalls = [
        np.isin(
            fetch_column(model.similar_items(item, 10)), np.argsort(-vectors @ vectors[item])[1:11]
        ).mean()
        for item in range(20)
    ]
    assert np.mean(recalls) > 0.75


def test_embedding_has_same_weight_as_category(con):
    items = f"""
        SELECT range AS item_id, 'kind' || range % 5 AS genre, [cos(range % 3 * 2), sin(range % 3 * 2)] AS vector
        FROM range(1, {ITEM_COUNT + 1})
    """
    matrix = fetch_similarities(train(con, items))
    assert matrix[1, [4, 6, 16, 2]] == pytest.approx([0.5, 0.5, 1, 0], abs=1e-5)


@pytest.mark.parametrize("algorithm", ["content", "hybrid", "auto", "item-knn"])
def test_new_items_follow_their_embeddings(con, algorithm):
    model = train(con, make_items(), algorithm)
    texts = [json.dumps(vector) for vector in make_vectors([900, 901, 902])]
    cfsql.update(model, items=pyarrow.table({"item_id": [900, 901, 902], "vector": texts}))
    for cluster in range(3):
        similar = fetch_column(model.similar_items(900 + cluster, 5))
        assert [item % 3 for item in similar] == [cluster] * 5
        if algorithm != "item-knn":  # whose lists read no attributes
            best = model.recommend(3 + cluster, 1, among=[900, 901, 902])
            assert fetch_column(best) == [900 + cluster]


@pytest.mark.parametrize(
    ("type_name", "value", "problem"),
    [
        ("DOUBLE[]", "[0.5, 1]", "has 2 values, and the others have 3"),
        ("FLOAT[]", "[]", "has 0 values"),
        ("FLOAT[3]", "[0.5, nan, 1]", "has NaN"),
        ("DOUBLE[]", "[0.5, 1e300, 1]", "has NaN, an infinity"),
        ("DOUBLE[]", "[0.5, NULL, 1]", "has NaN"),
        ("VARCHAR", "[0.5, 1, 2, 3]", "has 4 values"),
        ("VARCHAR", "[NaN, 1, 2]", "has NaN"),
        ("VARCHAR", "pending", "is not a list of numbers"),
    ],
)
def test_invalid_embedding_is_rejected_with_its_item(con, type_name, value, problem):
    items = f"""
        SELECT range AS item_id, if(range = 17, '{value}', '[0.5, 1, ' || range || ']')::{type_name} AS vector
        FROM range(1, 41)
    """
    with pytest.raises(cfsql.CfsqlError, match=f"embedding vector of item '17' {problem}"):
        train(con, items)


def test_update_requires_stored_length_and_accepts_null(con):
    model = train(con, con.from_arrow(make_items()).select("item_id, vector::FLOAT[16] AS vector"))
    with pytest.raises(cfsql.CfsqlError, match="item '900' has 2 values, and the model's have 16"):
        cfsql.update(model, items="SELECT 900 AS item_id, [0.5, 1] AS vector")
    cfsql.update(model, items="SELECT 1 AS item_id, NULL AS vector")
    assert not fetch_similarities(model)[1].any()
    assert str(model.view("items").select("vector").types[0]) == "FLOAT[16]"


@pytest.mark.parametrize(
    "text", ["'[' || range % 4 || ', 9]'", "'[' || repeat('7.5, ', range % 4) || '8.5]'"]
)
def test_text_lists_of_integers_or_of_varying_lengths_stay_text(con, text):
    model = train(con, f"SELECT range AS item_id, {text} AS sizes FROM range(1, 41)")
    assert str(model.view("items").select("sizes").types[0]) == "VARCHAR"
