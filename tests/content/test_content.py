"""The algorithm content, against dense NumPy."""

import numpy as np
import pytest

import cfsql


@pytest.fixture(scope="module")
def model(shared_con):
    return cfsql.train(shared_con, "stars", "m", items="films", algorithm="content")


@pytest.fixture
def profiles(con):
    """Return a matrix whose row i is the profile of item i."""
    genres = [text.split("|") for _, text in con.table("films").order("item_id").fetchall()]
    has_term = np.array([[term in row for term in sorted(set().union(*genres))] for row in genres])
    vectors = has_term * np.log(len(has_term) / has_term.sum(axis=0))
    return np.vstack([0 * vectors[0], vectors / np.linalg.norm(vectors, axis=1, keepdims=True)])


def fetch_ratings(con, user):
    rows = con.sql(f"SELECT item_id, rating FROM stars WHERE user_id = {user}").fetchall()
    return map(list, zip(*rows, strict=True))


def compute_user_profile(con, profiles, user):
    items, ratings = fetch_ratings(con, user)
    total = np.clip((np.array(ratings) - 2) / 3, 0, 1) @ profiles[items]
    return total / np.linalg.norm(total)


def test_score_is_cosine_of_user_and_item_profiles(con, model, profiles):
    rows = model.recommend(1, seen="include").filter("method = 'content'")
    cosines = profiles @ compute_user_profile(con, profiles, 1)
    expected = {item: cosine for item, cosine in enumerate(cosines) if cosine}
    assert dict(rows.select("item_id, score").fetchall()) == pytest.approx(expected, abs=1e-5)


def test_visitor_with_same_ratings_gets_same_list_as_user(con, model):
    expected = model.recommend(1).select("item_id, rank, score, method")
    assert model.recommend_given(*fetch_ratings(con, 1)).fetchall() == expected.fetchall()


@pytest.mark.slow
def test_popularity_breaks_ties_between_equal_profiles(con):
    swapped = "SELECT * REPLACE (if(item_id = 2, 4, item_id) AS item_id) FROM stars"
    model = cfsql.train(con, swapped, "m", items="films", algorithm="content")
    assert model.recommend_given([1], among=[2, 4]).select("item_id").fetchall() == [(4,), (2,)]


def test_user_similarity_is_cosine_of_profiles(con, model, profiles):
    cosines = {
        u: compute_user_profile(con, profiles, 1) @ compute_user_profile(con, profiles, u)
        for u in range(2, 13)
    }
    actual = dict(model.similar_users(1, 20).select("user_id, similarity").fetchall())
    assert actual == pytest.approx({u: c for u, c in cosines.items() if c}, abs=1e-5)


def test_reasons_are_similar_liked_items(con, model, profiles):
    expected = {
        item: (rating - 2) / 3 * profiles[item] @ profiles[4]
        for item, rating in zip(*fetch_ratings(con, 1), strict=True)
        if rating > 2
    }
    actual = dict(model.reasons(1, 4).select("item_id, weight").fetchall())
    assert actual == pytest.approx(expected, abs=1e-5)


def test_prediction_adds_residuals_of_similar_items_to_baseline(con, model, profiles):
    users, items, ratings = np.array(con.table("stars").fetchall()).T
    residuals = ratings - ratings.mean()
    residuals = residuals - (np.bincount(items, residuals) / (np.bincount(items) + 5))[items]
    is_user = users == 1
    bias = residuals[is_user].sum() / (is_user.sum() + 5)
    for unrated in (4, 8):
        similarities = profiles[items[is_user]] @ profiles[unrated]
        expected = (
            ratings.mean()
            + bias
            + similarities @ (residuals[is_user] - bias) / (similarities.sum() + 1)
        )
        assert model.predict(1, unrated) == pytest.approx(expected, abs=1e-5)


def test_content_requires_items(con):
    with pytest.raises(cfsql.CfsqlError, match="items="):
        cfsql.train(con, "stars", "m", algorithm="content")
