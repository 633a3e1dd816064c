"""--guard retains the old model if the new one scores worse, or cannot be scored."""

import logging

import duckdb
import pytest

import cfsql
from tests.support import ROOT

pytestmark = pytest.mark.slow

POPULAR = {"algorithm": "popular", "shortlist": 0, "threads": 1}
SHUFFLED = """
    SELECT numbered.* EXCLUDE (item_id, row_index), shuffled.item_id
    FROM (SELECT *, row_number() OVER () AS row_index FROM {0}) AS numbered
    JOIN (SELECT item_id, row_number() OVER (ORDER BY hash(rowid)) AS row_index FROM {0}) AS shuffled
    USING (row_index)"""
BOT = """
    SELECT 9999 AS user_id, 1 + range % 342 AS item_id, 5 AS rating,
        (SELECT max(timestamp) FROM today) + to_seconds(1 + range) AS timestamp
    FROM range(2500)"""
ALS = POPULAR | {"algorithm": "als", "objective": "ranking", "factors": 16, "regularization": 8}
ALS |= {"alpha": 1, "recency": 0, "iterations": 4}  # so that nothing is searched


@pytest.fixture
def con():
    with duckdb.connect(config={"threads": 1}) as con:
        con.execute(f"""
            CREATE TABLE today AS FROM '{ROOT}/data/ratings.csv';
            CREATE TABLE yesterday AS FROM today
            WHERE timestamp <= (SELECT quantile_disc(timestamp, 0.98) FROM today);
            CREATE TABLE untimed AS SELECT * EXCLUDE (timestamp) FROM today
        """)
        yield con


@pytest.mark.parametrize(
    ("old_source", "new_source"),
    [
        ("today", f"{SHUFFLED.format('today')} UNION ALL BY NAME {BOT}"),
        ("untimed", SHUFFLED.format("untimed")),
    ],
    ids=["with a bot", "no times"],
)
def test_guard_rejects_shuffled_items(con, old_source, new_source):
    model = cfsql.train(con, old_source, **ALS)
    info = model.info()
    with pytest.raises(cfsql.GuardError, match="nDCG@10 on held-out events"):
        cfsql.train(con, new_source, guard=True, **ALS)
    assert model.info() == info


def test_guard_rejects_an_unmeasurable_model_only_after_a_measurable_one(con, caplog):
    anonymous_tail = """
        FROM today UNION ALL BY NAME
        SELECT 10000 + rowid AS user_id, item_id, rating,
            (SELECT max(timestamp) FROM today) + to_minutes(1 + rowid) AS timestamp
        FROM today WHERE rowid < 3000"""
    cfsql.train(con, "today", **POPULAR)
    with pytest.raises(cfsql.GuardError, match="cannot be measured"):
        cfsql.train(con, anonymous_tail, guard=True, **POPULAR)

    with caplog.at_level(logging.WARNING, "cfsql"):
        cfsql.train(con, "FROM today LIMIT 200", **POPULAR)
        assert "far smaller" in caplog.text
        caplog.clear()
        cfsql.train(con, "FROM today LIMIT 200", guard=True, **POPULAR)
    assert "too few held-out events" in caplog.text
    assert "far smaller" not in caplog.text


def test_guard_accepts_valid_data_with_a_harder_holdout_period(con):
    until = "FROM today WHERE timestamp <= (SELECT quantile_disc(timestamp, {}) FROM today)"
    manifests = [
        cfsql.train(
            con, until.format(fraction), guard=True, algorithm="item-knn", shortlist=0, threads=1
        ).manifest
        for fraction in (0.7, 0.85)
    ]
    assert manifests[1].guard_score < 0.85 * manifests[0].guard_score


def test_guard_rejects_a_first_model_far_below_the_baselines(con, tmp_path):
    noise = "SELECT DISTINCT item_id, 'kind ' || hash(item_id) % 9 AS category FROM today"
    with pytest.raises(cfsql.GuardError, match="best-sellers"):
        cfsql.train(
            con, "today", path=tmp_path / "m.duckdb", algorithm="content", items=noise, guard=True
        )
    assert list(tmp_path.iterdir()) == []


def test_guard_does_not_change_the_model(con):
    options = ", ".join(f"{name} = {value!r}" for name, value in ALS.items())
    cfsql.execute(con, f"CREATE MODEL m OPTIONS (guard = true, {options}) AS FROM today")
    guarded, unguarded = cfsql.open_model("m", con), cfsql.train(con, "today", "plain", **ALS)

    assert guarded.manifest.guard_score > 0
    assert guarded.recommend(42).fetchall() == unguarded.recommend(42).fetchall()
    assert guarded.info()["ratings"] == str(len(guarded.view("ratings")))


def test_update_accepts_a_valid_batch_and_exits_3_on_random_events(con, cli):
    con.table("today").to_parquet("today.parquet")
    con.sql("""
        SELECT
            user_id, hash(user_id, item_id) % 200 + 1 AS item_id, 5 AS rating,
            max(timestamp) OVER () + INTERVAL (hash(item_id, user_id) % 9000) MINUTE AS timestamp
        FROM today
    """).to_parquet("random.parquet")
    cfsql.train(con, "yesterday", path="m.duckdb", **ALS).close()

    assert "guard passes" in cli("update", "m.duckdb", "today.parquet", "--guard").err
    assert "guard stopped" in cli("update", "m.duckdb", "random.parquet", "--guard", status=3).err
    with cfsql.open_model("m.duckdb") as model:
        assert len(model.view("ratings")) == len(con.table("today"))
        assert model.info()["version"] == "2"
