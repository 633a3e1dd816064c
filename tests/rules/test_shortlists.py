"""Shortlists and the batch scorer are optimizations: no list depends on them."""

from functools import cache

import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.rules.conftest import ranking_algorithms, train_in_schema
from tests.support import make_catalog, make_clustered_ratings, make_repeated_ratings

pytestmark = pytest.mark.slow

USERS = [1, 2, 3, 65, 999]  # 65 has only attributes, and 999 is unknown
RERANKINGS = [{}, {}, {"cap_by": "genre"}, {"boost": "margins"}, {"diversity": 0.6}]
RERANKINGS += [{"boost": "margins", "cap_by": "year", "cap": 2}]
item_lists = st.none() | st.lists(st.integers(1, 45), max_size=35)


@pytest.fixture(scope="module", autouse=True)
def use_large_catalog_paths():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cfsql.client.model._MAX_SQL_SCORES", 0)
        patch.setattr("cfsql.serving.scorer._MAX_POPULAR_ITEMS", 15)
        yield


@pytest.fixture(scope="session")
def get_sized_model(open_connection):
    """Maps an algorithm and a shortlist size to a model. With size 0, SQL scores every item."""
    attributes = {
        "items": make_catalog(range(1, 43)),
        "users": "SELECT range AS user_id, range % 3 AS team FROM range(1, 70)",
    }

    @cache
    def train_model(algorithm, size):
        con = open_connection()
        con.execute(
            "CREATE TABLE margins AS SELECT range AS item_id, range % 5 / 3 AS boost FROM range(30)"
        )
        rows = make_repeated_ratings() if algorithm == "auto" else make_clustered_ratings()
        return train_in_schema(con, algorithm, rows, shortlist=size, **attributes)

    return train_model


def recommend_in_sql(model, users, n, **rules):
    arguments = [f"{name} := {value!r}" for name, value in rules.items() if value is not None]
    model.con.register("requests", users)
    return model.con.sql(
        f"FROM picks.recommend_for({', '.join(["'requests'", str(n), *arguments])})"
    ).fetchall()


@ranking_algorithms
def test_the_batch_scorer_and_the_shortlists_match_exact_scoring(get_sized_model, algorithm):
    model, users = get_sized_model(algorithm, 5), pyarrow.table({"user_id": USERS})
    expected = recommend_in_sql(model, users, 6)  # more than a shortlist holds, so SQL scores
    assert model.recommend_for(users, 6).fetchall() == expected  # from the batch scorer
    assert model.recommend_for(users, 5).fetchall() == [row for row in expected if row[2] <= 5]


@settings(max_examples=14)
@given(
    model_key=st.sampled_from([("auto", 5), ("item-knn", 5), ("auto", None)]),
    n=st.sampled_from([3, 1, 5, 6, 50]),
    among=item_lists,
    excluding=item_lists,
    pinned=st.none() | st.lists(st.integers(1, 45), max_size=3),
    seen=st.sampled_from(["exclude", "exclude", "include", "only"]),
    user_exclusions=st.sampled_from([[], [3, 6]]),
    reranking=st.sampled_from(RERANKINGS),
)
def test_shortlist_size_does_not_change_filtered_results(
    get_sized_model, model_key, n, user_exclusions, reranking, **filters
):
    model, rules = get_sized_model(*model_key), filters | reranking
    rule_columns = {"excluding": [user_exclusions] * len(USERS)} if user_exclusions else {}
    users = pyarrow.table({"user_id": USERS} | rule_columns)
    expected = recommend_in_sql(get_sized_model(model_key[0], 0), users, n, **rules)

    assert recommend_in_sql(model, users, n, **rules) == expected
    assert model.recommend_for(users, n, **rules).fetchall() == expected
    if user_exclusions:
        rules["excluding"] = [*user_exclusions, *(rules["excluding"] or [])]
    assert model.recommend(2, n, **rules).fetchall() == [row for row in expected if row[0] == 2]


@pytest.mark.parametrize(
    ("column", "n"), [(None, 50), ("recent", 3), ("recent", 50), ("pinned", 3), ("pinned", 6)]
)
def test_shortlist_size_does_not_change_unfiltered_results(get_sized_model, n, column):
    rule_columns = {column: [[7, 3], [], None, [9], [2]]} if column else {}
    users = pyarrow.table({"user_id": USERS} | rule_columns)
    expected = recommend_in_sql(get_sized_model("auto", 0), users, n)
    for size in (5, None):
        assert get_sized_model("auto", size).recommend_for(users, n).fetchall() == expected


def test_info_reports_the_shortlist_size_and_the_view_ignores_it(get_sized_model):
    models = [get_sized_model("auto", size) for size in (0, 5, None)]
    assert [model.info()["shortlist"] for model in models] == ["0", "5", "100"]
    first, *others = (model.view("recommendations").order("1, 3").fetchall() for model in models)
    assert others == [first, first]


def test_boost_applies_to_an_item_outside_the_shortlist(get_sized_model):
    model = get_sized_model("item-knn", 5)
    last_item = model.recommend(2, 12).fetchall()[-1][1]
    assert model.recommend(2, 3, boost={last_item: 40}).fetchall()[0][1] == last_item
