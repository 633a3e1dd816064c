"""Evaluation of re-ranking rules, the variety metric, and comparison with an old model."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from pyarrow.csv import write_csv
from pytest import approx

import cfsql
from tests.support import fetch_column, make_catalog

pytestmark = pytest.mark.slow

ALS = {"algorithm": "als", "factors": 8, "regularization": 5, "rating_regularization": 5}


@pytest.fixture
def time_split(make_table, clustered_rows):
    return make_table([row for row in clustered_rows if row[3] < 160]), make_table(
        [r for r in clustered_rows if r[3] >= 160]
    )


def index_summary(evaluation):
    return {row["algorithm"]: row for row in evaluation.summary.to_dicts()}


def test_reranked_model_is_scored_with_and_without_rules(time_split, tmp_path):
    train, test = time_split
    model = cfsql.train(
        None, train, path=tmp_path / "m.duckdb", **ALS, items=make_catalog(range(45))
    )
    evaluation = cfsql.evaluate(model, test, k=3, cap_by="genre", report=tmp_path / "report.html")
    capped, uncapped = (
        index_summary(evaluation)["als"],
        index_summary(evaluation)["als without rules"],
    )

    assert (
        uncapped["ndcg"]
        == index_summary(cfsql.evaluate(model, test, k=3))["als"]["ndcg"]
        > capped["ndcg"]
    )
    assert capped["categories"] == 3 > uncapped["categories"]
    assert evaluation.verdict.startswith("als loses to als without rules")

    users = evaluation.users.filter("algorithm = 'als' AND relevant > 0").select("user_id")
    matrix = np.zeros((45, 90))
    matrix[train["item_id"], train["user_id"]] = 1
    matrix /= np.linalg.norm(matrix, axis=1, keepdims=True)
    lists = model.recommend_for(users, 3, cap_by="genre").aggregate("list(item_id)", "user_id")
    cosines = [
        matrix[a] @ matrix[b] for (items,) in lists.fetchall() for a, b in combinations(items, 2)
    ]
    assert capped["variety"] == approx(1 - np.mean(cosines))
    assert capped["variety"] > uncapped["variety"]


def test_compare_command_reads_a_boost_file(make_table, clustered_rows, run_command):
    write_csv(make_table(clustered_rows), "ratings.csv")
    Path("boosts.csv").write_text("item_id,boost\n" + "".join(f"{i},0\n" for i in range(1, 45)))
    status, rows, _ = run_command(
        "compare", "ratings.csv", "--algorithm", "item-knn", "--boost", "boosts.csv"
    )

    assert status == 0
    assert [row["algorithm"] for row in rows[:2]] == ["item-knn", "item-knn without rules"]
    assert float(rows[0]["coverage"]) == approx(1 / 45)


def test_promotion_is_scored_with_and_without_the_quota(time_split, make_table, tmp_path, caplog):
    train, test = time_split
    with cfsql.train(None, train, path=tmp_path / "m.duckdb", algorithm="item-knn") as model:
        lists = model.recommend_for(range(90), 45)
        rankings = lists.aggregate("user_id, list(item_id ORDER BY rank)").fetchall()
        expected_rows = []
        for user, ranking in rankings:  # the best promoted item is at rank 4, unless it is higher
            best = next(item for item in ranking if item < 9)
            shown = ranking[:4] if best in ranking[:4] else [*ranking[:3], best]
            expected_rows += [(user, item, rank) for rank, item in enumerate(shown, 1)]
        options = {"promote": make_catalog([*range(9), 777]), "promote_fraction": 0.25}
        expected = make_table(expected_rows, ("user_id", "item_id", "rank"))
        rows = index_summary(cfsql.evaluate(model, test, k=4, lists=expected, **options))
        unpromoted = index_summary(cfsql.evaluate(model, test, k=4))["item-knn"]

    assert rows["item-knn"]["ndcg"] == approx(rows["lists"]["ndcg"])
    assert rows["item-knn without rules"]["ndcg"] == approx(unpromoted["ndcg"])
    assert rows["item-knn"]["ndcg"] != approx(unpromoted["ndcg"])
    assert "The model lacks 1 of the items of promote=, such as '777'" in caplog.text


def test_compare_command_promotes_an_item_that_only_the_test_part_has(
    make_table, clustered_rows, run_command
):
    write_csv(
        make_table(clustered_rows + [(user, 45, 5, 400) for user in range(90)]), "ratings.csv"
    )
    write_csv(make_catalog(range(47)), "items.csv")
    options = "--items items.csv --algorithm item-knn -k 2 --promote 45 --promote-fraction 0.5"
    status, rows, stderr = run_command("compare", "ratings.csv", *options.split())

    assert status == 0
    assert [row["algorithm"] for row in rows[:2]] == ["item-knn", "item-knn without rules"]
    assert float(rows[0]["hit_rate"]) == 1 > float(rows[1]["hit_rate"])
    assert "lacks" not in stderr


@pytest.mark.parametrize("split", ["last", "basket"])
def test_anonymous_users_get_promoted_items_and_no_users_boosts(
    time_split, make_table, tmp_path, split
):
    days = (300, 301) if split == "last" else (300, 300)
    visits = [
        (user, user % 3 + 3 * step, 5, days[step]) for user in range(500, 506) for step in (0, 1)
    ]
    boosts = {(user, 44): 0 for user in range(600)}
    with cfsql.train(
        None, time_split[0], path=tmp_path / "m.duckdb", algorithm="item-knn"
    ) as model:
        options = {"promote": [44], "promote_fraction": 1, "boost": boosts}
        evaluation = cfsql.evaluate(model, make_table(visits), split=split, k=1, **options)

    row = index_summary(evaluation)["item-knn"]
    assert row["coverage"] == approx(1 / 45)
    assert row["hit_rate"] == 0


def test_against_scores_an_old_model_with_the_same_name(
    time_split, tmp_path, make_table, clustered_rows
):
    train, test = time_split
    (tmp_path / "old").mkdir()
    new, old = tmp_path / "m.duckdb", tmp_path / "old" / "m.duckdb"
    cfsql.train(None, train, path=new, **ALS).close()
    older = make_table([row for row in clustered_rows if row[3] < 80])
    with cfsql.train(None, older, path=old, algorithm="popular") as model:
        order = fetch_column(model.recommend(None, 45))
        errors = [row["predicted"] - row["rating"] for row in model.predict_for(test).to_dicts()]
    old_rmse = np.sqrt(np.mean(np.square(errors)))
    seen_pairs = {(user, item) for user, item, _, day in clustered_rows if day < 160}
    lists = [
        (user, item, rank)
        for user in range(90)
        for rank, item in enumerate([item for item in order if (user, item) not in seen_pairs], 1)
    ]
    lists = make_table(lists, ("user_id", "item_id", "rank"))
    evaluation = cfsql.evaluate(new, test, against=old, lists=lists)
    rows = index_summary(evaluation)
    als, old_ndcg = rows["als"], rows["lists"]["ndcg"]

    assert (rows["old"]["ndcg"], rows["old"]["rmse"]) == approx((old_ndcg, old_rmse))
    assert als["old_lift"] == approx(als["ndcg"] / old_ndcg - 1, abs=1e-5)
    assert 0 < als["old_lift_low"] < als["old_lift"] < als["old_lift_high"]
    assert evaluation.verdict.startswith("als beats the old model")

    cfsql.train(None, make_table(clustered_rows), path=old, algorithm="popular").close()
    with pytest.raises(cfsql.CfsqlError, match="was trained on"):
        cfsql.evaluate(new, test, against=old)
