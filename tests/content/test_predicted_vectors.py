"""The vectors of unrated items, which are predicted from their attributes."""

import duckdb
import numpy as np
import pyarrow
import pytest

import cfsql
from cfsql.algorithms.auto import validation
from cfsql.algorithms.content import regression
from tests.support import fetch_column

OPTIONS = {"factors": 8, "regularization": 5, "alpha": 1, "iterations": 4, "threads": 1}
USER_COUNT, RATED_COUNT, ITEM_COUNT, GROUP_COUNT = 400, 200, 240, 4
UNRATED = list(range(RATED_COUNT, ITEM_COUNT))
GROUPS = np.arange(ITEM_COUNT) % GROUP_COUNT


def make_events():
    """Return 20 events for each user, with the rated items of the group user % GROUP_COUNT."""
    random, users = np.random.default_rng(0), np.arange(USER_COUNT).repeat(20)
    ranks = (RATED_COUNT // GROUP_COUNT * random.random(len(users)) ** 2).astype(int)
    return pyarrow.table({"user_id": users, "item_id": GROUP_COUNT * ranks + users % GROUP_COUNT})


def make_embeddings():
    random = np.random.default_rng(1)
    return 3 + random.normal(size=(GROUP_COUNT, 16))[GROUPS] + random.normal(size=(ITEM_COUNT, 16))


def make_items(**columns):
    return pyarrow.table({"item_id": np.arange(ITEM_COUNT), **columns})


def make_grouped_items(groups=GROUPS):
    return make_items(genre=[f"genre {group}" for group in groups])


def train(items, events=None, **options):
    return cfsql.train(
        duckdb.connect(), events or make_events(), "m", items=items, **OPTIONS | options
    )


def fetch_item_vectors(model):
    return np.array(fetch_column(model.con.sql("FROM m.item_factors ORDER BY item_id"), "factors"))


def normalize_rows(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def compute_group_precision(model):
    """Return the fraction of the users' top 5 unrated items that are in their own group."""
    rows = model.recommend_for("m.users", 5, among=UNRATED).select("user_id, item_id").fetchall()
    return np.mean([user % GROUP_COUNT == item % GROUP_COUNT for user, item in rows])


@pytest.fixture(scope="module")
def blend():
    return train(make_grouped_items())


@pytest.mark.parametrize("has_genre", [False, True])
def test_vectors_equal_dense_kernel_ridge_regression(has_genre):
    embeddings, genres = make_embeddings(), np.arange(ITEM_COUNT) % 3
    columns = {"genre": [f"genre {genre}" for genre in genres]} if has_genre else {}
    model = train(make_items(embedding=embeddings.tolist(), **columns), algorithm="als")
    known, predicted = np.split(fetch_item_vectors(model), [RATED_COUNT])

    centered = normalize_rows(normalize_rows(embeddings) - normalize_rows(embeddings).mean(axis=0))
    similarities = centered @ centered.T
    if has_genre:
        similarities = (similarities + (genres[:, None] == genres)) / 2
    kernel, mean = ((similarities[:, :RATED_COUNT] + 0.3) / 1.3) ** 2, known.mean(axis=0)
    solved = np.linalg.solve(kernel[:RATED_COUNT] + 0.7 * np.eye(RATED_COUNT), known - mean)
    assert predicted == pytest.approx(kernel[RATED_COUNT:] @ solved + mean, abs=2e-3)
    assert np.abs(predicted - mean).max() > 0.1


def test_large_catalog_is_solved_in_blocks_of_similar_items(monkeypatch):
    sizes, factorize = [], regression.cho_factor

    def record_size(kernel, **options):
        sizes.append(len(kernel))
        return factorize(kernel, **options)

    monkeypatch.setattr(regression, "_MAX_BLOCK_LIMIT", 70)
    monkeypatch.setattr(regression, "cho_factor", record_size)
    assert compute_group_precision(train(make_grouped_items(), algorithm="als")) == 1
    assert len(sizes) > 1 and max(sizes) <= 70


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"algorithm": "als"}, {"algorithm": "hybrid"}, {}])
def test_unrated_item_is_listed_explained_and_usable_as_recent(options):
    model = train(make_grouped_items(), **options)
    assert compute_group_precision(model) == 1
    assert set(fetch_column(model.recommend(1, among=UNRATED), "method")) == {
        model.manifest.algorithm
    }
    reasons = fetch_column(model.reasons(1, RATED_COUNT + 1))
    assert reasons and {item % GROUP_COUNT for item in reasons} == {1}
    listed = fetch_column(model.recommend(None, recent=[RATED_COUNT + 2]))
    assert {item % GROUP_COUNT for item in listed} == {2}


def test_item_without_attributes_gets_no_vector():
    genres = [
        None if item == RATED_COUNT else f"genre {group}" for item, group in enumerate(GROUPS)
    ]
    model = train(make_items(genre=genres), algorithm="als")
    assert len(fetch_item_vectors(model)) == ITEM_COUNT - 1
    assert fetch_column(model.recommend(1, among=[RATED_COUNT]), "method") == ["popular"]


@pytest.mark.slow
def test_updates_replace_predicted_vectors():
    model = train(make_grouped_items(), algorithm="als")
    fitted = fetch_item_vectors(model)[:RATED_COUNT]
    cfsql.update(model, items=pyarrow.table({"item_id": [RATED_COUNT], "genre": ["genre 3"]}))
    vectors = fetch_item_vectors(model)
    assert (vectors[:RATED_COUNT] == fitted).all()
    assert (vectors[RATED_COUNT] == vectors[RATED_COUNT + 3]).all()
    cfsql.update(model, pyarrow.table({"user_id": [0, 4], "item_id": [RATED_COUNT] * 2}))
    vectors = fetch_item_vectors(model)
    assert len(vectors) == ITEM_COUNT
    assert (vectors[RATED_COUNT] != vectors[RATED_COUNT + 3]).any()


@pytest.mark.slow
def test_similar_items_of_rated_item_do_not_use_predicted_vectors(blend):
    assert max(fetch_column(blend.similar_items(1, RATED_COUNT - 1))) < RATED_COUNT


@pytest.mark.slow
@pytest.mark.parametrize("recent", [None, [5, RATED_COUNT + 1]])
def test_sql_and_batch_scorer_agree_on_unrated_items(blend, recent):
    requests = pyarrow.table(
        {"user_id": range(100), "recent": [recent] * 100} if recent else {"user_id": range(100)}
    )
    batch = blend.recommend_for(requests, 150).filter("user_id = 7").order("rank")
    scored = blend.con.sql("FROM m.recommend(7, 150, recent := ?)", params=[recent])
    assert fetch_column(batch) == fetch_column(scored) and set(UNRATED) & set(fetch_column(scored))
    assert fetch_column(batch, "score") == pytest.approx(fetch_column(scored, "score"), abs=1e-5)


@pytest.mark.slow
def test_uninformative_attributes_do_not_displace_rated_items():
    model = train(make_grouped_items(np.random.default_rng(2).integers(20, size=ITEM_COUNT)))
    assert np.isin(fetch_column(model.recommend_for("m.users")), UNRATED).mean() < 0.01


@pytest.mark.slow
def test_events_of_hidden_items_do_not_reach_their_trial_features(monkeypatch):
    snapshots, collect_examples = [], validation._collect_examples

    def record_tables(trial, *rest):
        con, tables = trial.context.workspace.con, ("predicted_vectors", "user_factors", "profiles")
        snapshots.append([con.table(name).order("ALL").fetchall() for name in tables])
        return collect_examples(trial, *rest)

    monkeypatch.setattr(validation, "_collect_examples", record_tables)
    events = make_events().append_column(
        "timestamp", [np.arange(20 * USER_COUNT) % 20 * 86400 + 1_700_000_000]
    )
    train(make_grouped_items(), events)
    hidden = [item for item, *_ in snapshots[0][0] if item < RATED_COUNT]
    replacements = dict(zip(hidden, np.roll(hidden, 1).tolist(), strict=True))
    item_ids = [replacements.get(item, item) for item in events["item_id"].to_pylist()]
    train(make_grouped_items(), events.set_column(1, "item_id", [item_ids]))

    assert len(hidden) > RATED_COUNT / 20
    assert snapshots[0] == snapshots[1]
