"""Every plan solves the equations that one machine does."""

import numpy as np
import pytest

from cfsql import CfsqlError
from tests.spark.support import fetch_internal_table

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("unquantized_vectors")]

OPTIONS = {"factors": 6, "iterations": 1, "regularization": 1.5}
TABLES = ("user_factors", "item_factors", "fold_in")


def compute_scores(users, items, fold_in):
    """Return the inner products, which do not depend on the rotation of the vectors."""
    users, items, fold_in = (np.array([row[1] for row in rows]) for rows in (users, items, fold_in))
    return np.vstack([users, fold_in]) @ items.T


# No plan has code for an objective, so each of them needs only one.
@pytest.mark.parametrize(
    ("plan", "blocks", "objective"),
    [
        ("naive", 1, "rating"),
        ("broadcast", 3, "ranking"),
        ("join", 2, "rating"),
        ("blocked", 3, "ranking"),
    ],
)
def test_plan_scores_match_local_training(dataset, monkeypatch, plan, blocks, objective):
    # The driver then sums the moments of join's 2 blocks, and the cluster those of blocked's 3.
    monkeypatch.setattr("cfsql.spark.plans._MAX_COLLECTED_MOMENTS", 2)
    dataset.fit_on_spark(plan=plan, blocks=blocks, objective=objective, **OPTIONS)

    model = dataset.train_locally(objective=objective, **OPTIONS)
    expected = compute_scores(*(fetch_internal_table(model, name) for name in TABLES))
    assert compute_scores(*map(dataset.fetch_table, TABLES)) == pytest.approx(expected, abs=1e-4)


def test_divergence_raises_error(dataset):
    with pytest.raises(CfsqlError, match="diverged"):
        dataset.fit_on_spark(objective="ranking", alpha=1e38, **OPTIONS)


def test_vector_is_routed_once_to_each_block_that_needs_it():
    from cfsql.spark.shards import FactorBlock, Shard

    users, items = np.array([[0, 0, 0, 4, 8], [1, 4, 7, 4, 3]], np.int32)
    shard = Shard.from_ratings(users, items, np.ones(5, np.float32), width=2)
    factors = FactorBlock(
        0, shard.rows, np.zeros((3, 2), np.float32), shard.build_routes(block_count=3)
    )
    assert [factors.select_for_block(block).rows.tolist() for block in range(3)] == [
        [8],
        [0, 4],
        [],
    ]


def test_default_plan_depends_on_vector_bytes():
    pytest.importorskip("pyspark")
    from cfsql.spark.plans import choose_default_plan

    assert [choose_default_plan(rows, 64) for rows in (10**5, 10**7)] == ["broadcast", "blocked"]
