"""`where` filters the lists of every row of the summary, and leaves the relevant items unchanged."""

import math
from collections import Counter
from pathlib import Path

import duckdb
import pytest
from pyarrow.csv import write_csv
from pytest import approx

import cfsql
from tests.support import fetch_column, make_catalog

pytestmark = pytest.mark.slow

CATALOG = make_catalog(range(45))
CONDITION = "year >= 2000"
MATCHING = {row["item_id"] for row in CATALOG.to_pylist() if row["year"] >= 2000}
TEST_FROM_DAY, TEST_FROM_DATE = 160, "2025-06-10"
NEW_USER = 900
K = 3


@pytest.fixture(scope="module")
def training_rows(clustered_rows):
    return [row for row in clustered_rows if row[3] < TEST_FROM_DAY]


@pytest.fixture(scope="module")
def held_out_rows(clustered_rows):
    rows = [row for row in clustered_rows if row[3] >= TEST_FROM_DAY]
    return rows + [(NEW_USER, item, 5, 199) for item in range(0, 45, 2)]


@pytest.fixture(scope="module")
def model(make_table, training_rows, tmp_path_factory):
    path = tmp_path_factory.mktemp("where") / "m.duckdb"
    source = make_table(training_rows)
    with cfsql.train(None, source, path=path, algorithm="item-knn", items=CATALOG) as trained:
        yield trained


def compute_ndcgs(held_out_rows, rank_items):
    """Return nDCG by user, of the first K matching items of `rank_items(user)`."""
    ndcgs = {}
    for user in {row[0] for row in held_out_rows if row[2] >= 4}:
        relevant = {row[1] for row in held_out_rows if row[0] == user and row[2] >= 4}
        shown = [item for item in rank_items(user) if item in MATCHING][:K]
        gain = sum(1 / math.log2(index + 2) for index, item in enumerate(shown) if item in relevant)
        ndcgs[user] = gain / sum(1 / math.log2(index + 2) for index in range(min(K, len(relevant))))
    assert any(ndcgs.values())
    return ndcgs


def fetch_ndcgs(evaluation, label):
    rows = evaluation.users.filter(f"algorithm = '{label}' AND relevant > 0")
    return dict(rows.select("user_id, ndcg").fetchall())


def fetch_full_lists(model):
    lists = model.recommend_for([*range(90), NEW_USER], 45)
    return dict(lists.aggregate("user_id, list(item_id ORDER BY rank)").fetchall())


def remove_seen(items, user, training_rows):
    seen = {row[1] for row in training_rows if row[0] == user}
    return [item for item in items if item not in seen]


def rank_by_popularity(training_rows):
    counts = Counter(row[1] for row in training_rows)
    return sorted(range(45), key=lambda item: (-counts[item], item))


def test_models_and_baselines_list_the_best_matching_items(
    model, make_table, training_rows, held_out_rows, tmp_path
):
    old_path, older_rows = tmp_path / "old.duckdb", [row for row in training_rows if row[3] < 80]
    with cfsql.train(None, make_table(older_rows), path=old_path, algorithm="popular") as old:
        old_order = fetch_column(old.recommend(None, 45))  # it has no column year
    test, order = make_table(held_out_rows), rank_by_popularity(training_rows)
    evaluation = cfsql.evaluate(model, test, k=K, where=CONDITION, against=old_path)

    rankers = {
        "item-knn": fetch_full_lists(model).get,
        "popular": lambda user: remove_seen(order, user, training_rows),
        "old": lambda user: remove_seen(old_order, user, training_rows),
    }
    for label, rank_items in rankers.items():
        assert fetch_ndcgs(evaluation, label) == approx(compute_ndcgs(held_out_rows, rank_items))
    assert CONDITION in evaluation.method
    unchanged = "users, new_users, pairs, round(rmse, 9)"
    unfiltered = cfsql.evaluate(model, test, k=K).summary.select(unchanged).fetchall()
    assert evaluation.summary.select(unchanged).fetchall()[0] == unfiltered[0]


def test_external_lists_are_filtered_and_short_ones_are_reported(
    model, make_table, held_out_rows, caplog
):
    def build_lists(items):
        users = [*range(90), NEW_USER]
        rows = [(user, item, rank) for user in users for rank, item in enumerate(items, 1)]
        return make_table(rows, ("user_id", "item_id", "rank"))

    orders = {"long": [777, *range(45)], "short": [0, 1, 2, 3]}  # the model lacks item 777
    lists = {name: build_lists(items) for name, items in orders.items()}
    evaluation = cfsql.evaluate(model, make_table(held_out_rows), lists=lists, k=K, where=CONDITION)

    for name, items in orders.items():
        expected = compute_ndcgs(held_out_rows, lambda user, items=items: items)
        assert fetch_ndcgs(evaluation, f"lists:{name}") == approx(expected)
    assert f"lists:short: where= leaves {len(expected)} lists with fewer than 3" in caplog.text
    assert "lists:long:" not in caplog.text


@pytest.mark.parametrize("split", ["last", "basket"])
def test_anonymous_users_get_only_matching_items(model, make_table, split):
    pairs = [(item, item + 3) for item in range(12)]
    days = (300, 301) if split == "last" else (300, 300)
    rows = [
        (1000 + index, item, 5, day)
        for index, pair in enumerate(pairs)
        for item, day in zip(pair, days, strict=True)
    ]
    evaluation = cfsql.evaluate(model, make_table(rows), split=split, k=45, where="item_id < 9")

    # A list has every matching item that was not given. A basket may hide either of its items.
    hits = evaluation.users.filter("algorithm IN ('item-knn', 'popular')").select("user_id, hits")
    assert len(hits) == 2 * len(pairs)
    for user, hit_count in hits.fetchall():
        first, second = pairs[user - 1000]
        assert hit_count in {
            item < 9 for item in ((second,) if split == "last" else (first, second))
        }
    assert fetch_column(evaluation.summary, "coverage")[:2] == approx([9 / 45] * 2)


def test_filter_applies_with_reranking_and_to_repeats(model, make_table, held_out_rows):
    evaluation = cfsql.evaluate(
        model, make_table(held_out_rows), k=45, where=CONDITION, seen="include", diversity=0.5
    )
    coverage = evaluation.summary.filter("ndcg IS NOT NULL").select("algorithm, coverage")
    labels = ["item-knn", "item-knn without rules", "popular", "recent-popular", "most-bought"]
    assert dict(coverage.fetchall()) == approx(dict.fromkeys(labels, len(MATCHING) / 45))


def test_compare_command_filters_lists(
    model, make_table, training_rows, held_out_rows, run_command
):
    write_csv(make_table(training_rows + held_out_rows), "ratings.csv")
    write_csv(CATALOG, "items.csv")
    options = f"--items items.csv --algorithm item-knn -k {K} --test-from {TEST_FROM_DATE}"
    status, rows, _ = run_command("compare", "ratings.csv", *options.split(), "--where", CONDITION)

    expected = compute_ndcgs(held_out_rows, fetch_full_lists(model).get)
    assert status == 0
    assert float(rows[0]["ndcg"]) == approx(sum(expected.values()) / len(expected), abs=1e-4)


@pytest.mark.parametrize("item_id", ["item_id", "md5(item_id::VARCHAR)::UUID"])
def test_condition_reads_the_callers_tables_in_every_fold(make_table, clustered_rows, item_id):
    con = duckdb.connect()
    con.from_arrow(make_table(clustered_rows)).select(f"* REPLACE ({item_id} AS item_id)").create(
        "ratings"
    )
    con.execute(f"CREATE TEMP TABLE stock AS SELECT {item_id} AS sku FROM range(5) AS t (item_id)")
    condition = "item_id IN (SELECT sku FROM stock)"
    evaluation = cfsql.compare(
        con, "ratings", algorithm="item-knn", folds=3, threads=2, where=condition
    )
    assert fetch_column(evaluation.summary, "coverage")[:2] == approx([5 / 45] * 2)


def test_tune_scores_filtered_lists_and_trains_on_all_items(make_table, clustered_rows, tmp_path):
    options = {"algorithm": "item-knn", "trials": 1, "items": CATALOG, "where": "item_id < 5"}
    tuning = cfsql.tune(None, make_table(clustered_rows), path=tmp_path / "m.duckdb", **options)
    with tuning.model:
        assert fetch_column(tuning.test.summary, "coverage")[0] == approx(5 / 45)
        assert len(tuning.model.recommend(None, 45)) == 45


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "yaer > 2000"}, "(?s)yaer > 2000.* not a valid condition.*columns: .*year"),
        ({"where": "CAST(title AS INTEGER) > 1"}, "not a valid condition"),
        ({"where": ""}, "not a valid condition"),
        ({"where": "year > 3000"}, "matches none of the model's 45 items"),
        ({"where": CONDITION, "k": 0}, "only ratings are scored"),
    ],
)
def test_invalid_condition_is_rejected(model, make_table, held_out_rows, options, message):
    with pytest.raises(cfsql.CfsqlError, match=message):
        cfsql.evaluate(model, make_table(held_out_rows), **options)


def test_condition_requires_a_model_or_a_training_part(make_table, held_out_rows):
    lists = make_table([(1, 2, 1)], ("user_id", "item_id", "rank"))
    with pytest.raises(cfsql.CfsqlError, match="requires a table of items"):
        cfsql.evaluate(None, make_table(held_out_rows), lists=lists, where="item_id > 1")


@pytest.mark.parametrize(
    "arguments", ["compare --where yaer>1", "compare --cap-by yaer", "tune m.duckdb --where yaer>1"]
)
def test_invalid_scoring_option_does_not_skip_to_the_next_algorithm(
    make_table, clustered_rows, run_command, arguments
):
    write_csv(make_table(clustered_rows), "ratings.csv")
    command, *options = arguments.split()
    status, _, stderr = run_command(command, "ratings.csv", *options)

    assert status == 1
    assert "yaer" in stderr
    assert "Skipped" not in stderr
    assert not Path("m.duckdb").exists()
