"""The public calls and views of a model: their parameters, and their catalog comments."""

from typing import NamedTuple

# Diversity compares 4.5 n² pairs of items for each list: 280,000 at this size.
MAX_DIVERSITY_LIST_SIZE = 250

DEFAULT_PROMOTE_FRACTION = 0.2

_PROMOTION = f"promote := NULL, promote_fraction := {DEFAULT_PROMOTE_FRACTION}"
RERANKING = "boost := NULL, cap_by := NULL, cap := NULL, diversity := NULL"
_ITEM_RULES = "among := NULL, excluding := NULL"
_USER_RULES = f"n := 10, {_ITEM_RULES}, pinned := NULL, seen := 'exclude'"
RULES = f"{_USER_RULES}, {RERANKING}"


class Call(NamedTuple):
    parameters: str
    comment: str
    since_format: int = 1
    object_type: str = "MACRO TABLE"


_RECOMMEND = f"user, {_USER_RULES}, recent := NULL, {RERANKING}, {_PROMOTION}"
# It has no build tag, so that a relation from Python stays valid when the model is replaced.
SHORTLIST_CALL = "cfsql_shortlist"
CALLS = {
    "recommend": Call(
        _RECOMMEND, "One user's best n items. An unknown user gets what is popular now."
    ),
    SHORTLIST_CALL: Call(
        _RECOMMEND, "Internal to cfsql's Python API. Use recommend.", since_format=3
    ),
    "recommend_for": Call(
        f"users_table, {RULES}, {_PROMOTION}",
        "The best n items for each user_id of the named table, view or CTE.",
    ),
    "recommend_given": Call(
        f"items, ratings := NULL, n := 10, {_ITEM_RULES}, {RERANKING}, {_PROMOTION}",
        "The best n items for a basket, or for an anonymous user who gave these ratings.",
    ),
    "rank_items": Call(
        "user, items, recent := NULL",
        "Each of these items once, in the best order for one user.",
        since_format=3,
    ),
    "explain_score": Call(
        "user, item, recent := NULL",
        "Each signal's contribution to an item's score for one user.",
        since_format=3,
    ),
    "predict": Call(
        "user, item", "The rating that a user would give an item.", object_type="MACRO"
    ),
    "predict_for": Call(
        "pairs_table", "The named table of user_id and item_id, with a rating for each row."
    ),
    "similar_items": Call(
        f"item, n := 10, {_ITEM_RULES}, {RERANKING}", "The n items most similar to one item."
    ),
    "similar_items_for": Call(
        f"items_table, n := 10, {_ITEM_RULES}, {RERANKING}",
        "The n items most similar to each item_id of the named table.",
        since_format=2,
    ),
    "similar_users": Call("user, n := 10", "The n users most similar to one user."),
    "reasons": Call(
        "user, item, n := 5, recent := NULL",
        "The past ratings that contribute most to the score of one user and item.",
    ),
    "reasons_for": Call(
        "pairs_table, n := 5",
        "The reasons for each user_id and item_id of the named table.",
        since_format=2,
    ),
    "trending": Call(
        f"n := 10, days := NULL, rising := false, {_ITEM_RULES}, {RERANKING}",
        "The n items that are popular recently or, if rising, growing fastest.",
        since_format=2,
    ),
    "audience": Call(
        "item, n := 100, seen := 'exclude'",
        "The n users who are most likely to interact with one item next.",
        since_format=2,
    ),
}
SHARED_VIEWS = ("info", "users", "items", "ratings", "recommendations", "similarities")
VIEW_COMMENTS = {
    "info": "The algorithm, its options and the data's statistics: one row for each key.",
    "users": "Every user that the model knows, with their attributes.",
    "items": "Every item that the model can recommend, with its attributes and popularity.",
    "ratings": "The training data: one row for each pair of user and item.",
    "recommendations": "Each user's best 100 unseen items.",
    "similarities": "The 20 items most similar to each item.",
    "user_factors": "Each user's vector. Its inner product with an item's is their ALS score.",
    "item_factors": "Each item's vector. Its inner product with a user's is their ALS score.",
    "neighbors": "The nearest neighbors of each user, or of each item, with their similarity.",
}
