"""The argument `recent`: a user's items since training, or those of an anonymous session."""

import duckdb
import pyarrow
import pytest

import cfsql
from cfsql.client.batch import recommend_many
from cfsql.client.rules import Rules
from tests.rules.conftest import format_text_id, personalized_algorithms, ranking_algorithms
from tests.support import fetch_column, make_clustered_ratings

ITEMS = set(range(1, 41))
SEEN = {row["item_id"] for row in make_clustered_ratings().to_pylist() if row["user_id"] == 1}
OTHER_CLUSTER_ITEMS = [item for item in range(3, 41, 3) if item not in SEEN][:5]
RECENT_BY_USER = {
    1: OTHER_CLUSTER_ITEMS,
    2: [],
    3: None,
    4: [777],
    5: [8, 777, 2, 8],
    998: [777],
    999: [3, 6],
}
RECENT_BY_USER[None] = [4, 7]


def recommend_in_batch(model, requests, n, **rules):
    parsed = Rules.parse(model.con, model.name, n, **rules)
    return recommend_many(model.con, model.manifest, model.con.from_arrow(requests), parsed)


@pytest.mark.parametrize("algorithm", ["auto", "item-knn"], indirect=True)
def test_recent_items_count_as_seen(model):
    best = fetch_column(model.recommend(1, 2))
    assert not set(best) & set(fetch_column(model.recommend(1, 3, recent=best, pinned=best)))
    assert sorted(fetch_column(model.recommend(1, 99, recent=best))) == sorted(
        ITEMS - SEEN - {*best}
    )
    again = model.recommend(1, 99, recent=[*best, min(SEEN)], seen="only")
    assert sorted(fetch_column(again)) == sorted(SEEN | {*best})


@personalized_algorithms
def test_recent_items_are_added_to_the_history(model):
    def sum_ranks_by_cluster(user, recent):
        ranked = fetch_column(
            model.recommend(user, 99, excluding=SEEN | {*OTHER_CLUSTER_ITEMS}, recent=recent)
        )
        return [
            sum(n for n, item in enumerate(ranked) if item % 3 == cluster) for cluster in (0, 1)
        ]

    joined = sum_ranks_by_cluster(1, OTHER_CLUSTER_ITEMS)
    assert joined[0] < sum_ranks_by_cluster(1, None)[0]
    assert joined[1] < sum_ranks_by_cluster(None, OTHER_CLUSTER_ITEMS)[1]


@personalized_algorithms
def test_recent_items_of_an_unknown_or_null_user_are_a_session(model, algorithm):
    unknown, null = (model.recommend(user, 3, recent=[3, 6, 9]) for user in (999, None))
    assert [(row[1] % 3, row[4]) for row in unknown.fetchall()] == [(0, algorithm)] * 3
    assert null.fetchall() == [(None, *row[1:]) for row in unknown.fetchall()]


@pytest.mark.parametrize("algorithm", ["auto", "item-knn"], indirect=True)
def test_an_empty_list_changes_nothing(model):
    expected = model.recommend(1, 5).fetchall()
    for empty_list in ("[]", "NULL", "(SELECT list(item_id) FROM picks.items WHERE false)"):
        rows = model.con.sql(f"FROM picks.recommend(1, 5, recent := {empty_list})")
        assert rows.fetchall() == expected, empty_list


@pytest.mark.slow
@ranking_algorithms
def test_unknown_recent_items_are_ignored(model):
    assert model.recommend(999, recent=[777, "x"]).fetchall() == model.recommend(999).fetchall()
    assert sorted(fetch_column(model.recommend(1, 99, recent=[777]))) == sorted(ITEMS - SEEN)
    for user, known in ((1, []), (999, [3, 6, 9])):
        (without_unknown,), (with_unknown,) = (
            model.recommend(user, 1, recent=recent).fetchall()
            for recent in (known, [777, *known, 778])
        )
        assert (with_unknown[1] % 3, with_unknown[4]) == (
            without_unknown[1] % 3,
            without_unknown[4],
        )


@pytest.mark.parametrize("algorithm", ["auto", "item-knn"], indirect=True)
def test_the_list_may_come_from_a_subquery_or_from_each_row(model):
    expected = model.recommend(1, recent=[9, 3, 6]).fetchall()
    clicks = "WITH clicks (item_id, step) AS (VALUES ('6', 3), ('9', 1), ('3', 2))"
    visit = "SELECT list(item_id ORDER BY step) AS recent FROM clicks"
    for query in (
        f"FROM picks.recommend(1, recent := ({visit}))",
        f"SELECT picked.* FROM ({visit}) AS visit, picks.recommend(1, recent := visit.recent) AS picked ORDER BY rank",
    ):
        assert model.con.sql(f"{clicks} {query}").fetchall() == expected


def test_scalar_recent_argument_is_an_error(als_model):
    with pytest.raises(duckdb.Error, match="takes a list"):
        als_model.con.sql("FROM picks.recommend(1, recent := 3)").fetchall()


def assert_every_path_agrees(model, **rules):
    requests = pyarrow.table(
        {"user_id": list(RECENT_BY_USER), "recent": list(RECENT_BY_USER.values())}
    )
    in_sql = model.recommend_for(requests, 4, **rules).fetchall()
    assert recommend_in_batch(model, requests, 4, **rules).fetchall() == [
        pytest.approx(row) for row in in_sql
    ]
    one = model.recommend(5, 4, recent=RECENT_BY_USER[5], **rules).fetchall()
    assert one == [row for row in in_sql if row[0] == 5] != []


@pytest.mark.slow
@ranking_algorithms
def test_sql_and_the_batch_scorer_give_the_same_lists(model):
    assert_every_path_agrees(model, seen="include")


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["auto", "item-knn"], indirect=True)
@pytest.mark.parametrize(
    "rules",
    [{"among": range(2, 30), "excluding": [12, 15], "pinned": [20, 3]}, {"seen": "only"}],
    ids=["lists", "only"],
)
def test_sql_and_the_batch_scorer_apply_the_same_rules(model, rules):
    assert_every_path_agrees(model, **rules)


@pytest.mark.slow
def test_a_saved_file_gives_the_same_lists(get_model, tmp_path):
    model = get_model("auto")
    model.save(tmp_path / "saved.duckdb")
    requests = pyarrow.table(
        {"user_id": list(RECENT_BY_USER), "recent": list(RECENT_BY_USER.values())}
    )
    expected = model.recommend_for(requests, 4).fetchall()
    with cfsql.open_model(tmp_path / "saved.duckdb") as saved:
        assert saved.recommend_for(requests, 4).fetchall() == expected
        assert recommend_in_batch(saved, requests, 4).fetchall() == [
            pytest.approx(row) for row in expected
        ]
        for user in (1, 2, None):
            one = saved.recommend(user, 4, recent=RECENT_BY_USER[user]).fetchall()
            assert one == [row for row in expected if row[0] == user]


def test_a_row_that_is_repeated_counts_once(als_model):
    requests = pyarrow.table({"user_id": [1, 1, 1], "recent": [[3, 6], None, [3, 6]]})
    assert (
        als_model.recommend_for(requests).fetchall()
        == als_model.recommend(1, recent=[3, 6]).fetchall()
    )


def test_two_sessions_are_never_merged(als_model):
    requests = pyarrow.table({"user_id": [None, None], "recent": [[3, 6], [4]]})
    with pytest.raises(duckdb.Error, match="one recent list for each user_id"):
        als_model.recommend_for(requests).fetchall()


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["auto", "item-knn"], indirect=True)
def test_text_ids_give_the_same_lists_as_integers(model, text_model):
    recent = [format_text_id(3), format_text_id(6)]
    requests = pyarrow.table({"user_id": [format_text_id(1), "visitor"], "recent": [recent] * 2})
    numbers = pyarrow.table({"user_id": [1, 999], "recent": [[3, 6]] * 2})
    expected = [format_text_id(item) for item in fetch_column(model.recommend_for(numbers, 4))]
    assert fetch_column(recommend_in_batch(text_model, requests, 4)) == expected
    assert fetch_column(text_model.recommend(None, 4, recent=recent)) == expected[4:]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["als", "auto"])
def test_basket_ratings_count_at_full_damping(name):
    with cfsql.train(
        duckdb.connect(), make_clustered_ratings(), "m", algorithm=name, damping=1
    ) as model:
        for ratings, cluster in (([5, 5, 3, 3], 0), ([3, 3, 5, 5], 1)):
            assert fetch_column(model.recommend_given([3, 6, 1, 4], ratings, n=1))[0] % 3 == cluster
