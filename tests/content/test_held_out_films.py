"""MovieLens 100K, with every tenth film held out of training altogether."""

import duckdb
import pytest

import cfsql

pytestmark = pytest.mark.slow

COLUMNS = "names = ['user_id', 'item_id', 'rating', 'timestamp']"


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [("content", {}), ("hybrid", {"objective": "ranking", "factors": 32, "regularization": 10})],
    ids=["content", "hybrid"],
)
def test_unrated_films_are_ranked_better_than_random(real_data, algorithm, options):
    directory, con = real_data / "ml-100k", duckdb.connect()
    con.execute(f"CREATE TABLE stars AS FROM read_csv('{directory}/u1.*', {COLUMNS})")
    training_query = "FROM stars WHERE item_id % 10 <> 0"
    cfsql.train(
        con,
        training_query,
        "m",
        items=directory / "u.item",
        encoding="latin-1",
        algorithm=algorithm,
        shortlist=0,
        **options,
    )
    # A random order would give each user hits in proportion to the films that they like.
    ((hits, expected_random_hits),) = con.sql("""
        WITH liked AS (FROM stars WHERE item_id % 10 = 0 AND rating >= 4),
        held_out AS (SELECT item_id FROM m.items WHERE item_id % 10 = 0)
        SELECT count(*), 10 * (SELECT count(*) FROM liked) / (SELECT count(*) FROM held_out)
        FROM m.recommend_for('liked', among := (SELECT list(item_id) FROM held_out))
        SEMI JOIN liked USING (user_id, item_id)
    """).fetchall()
    assert hits > 2 * expected_random_hits
