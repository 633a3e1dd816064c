"""The sequence vectors of `auto`: their gradients, their score, and how updates continue them."""

import json

import duckdb
import numpy as np
import pyarrow
import pytest
from scipy.sparse import csr_array
from scipy.special import logsumexp

import cfsql
from cfsql.algorithms.sequence_vectors import descent, fitting

ITEM_COUNT, STEP_COUNT = 60, 12
OPTIONS = {"factors": 16, "regularization": 1, "alpha": 1, "iterations": 3, "shortlist": 0}


def test_gradients_match_finite_differences():
    random = np.random.default_rng(0)
    vectors, matrix = descent.normalize_rows(random.normal(size=(7, 4))), random.normal(size=(4, 4))
    windows, weights = random.random((3, 7)), random.random(3)
    targets, negatives = [1, 5, 1], [0, 5, 6, 6]

    def compute_loss(vectors, matrix):
        queries = windows @ vectors @ matrix
        logits = (
            descent.LOGIT_SCALE * queries @ vectors.T / np.linalg.norm(queries, axis=1)[:, None]
        )
        positive = logits[range(3), targets]
        sampled = logsumexp(logits[:, negatives], axis=1) - np.log(len(negatives))
        return weights @ (np.logaddexp(positive, sampled) - positive)

    by_vector, by_matrix = descent.compute_gradients(
        vectors, matrix, csr_array(windows), np.array(targets + negatives), weights
    )

    vector_step, matrix_step = (1e-7 * random.normal(size=each.shape) for each in (vectors, matrix))
    loss = compute_loss(vectors, matrix)
    assert compute_loss(vectors + vector_step, matrix) - loss == pytest.approx(
        np.sum(by_vector * vector_step), rel=1e-4
    )
    assert compute_loss(vectors, matrix + matrix_step) - loss == pytest.approx(
        np.sum(by_matrix * matrix_step), rel=1e-4
    )


def test_window_has_only_earlier_steps_of_the_same_user():
    users, steps_back = np.array([1, 1, 1, 1, 2, 2]), np.array([2, 1, 1, 0, 1, 0])
    examples = descent.Examples(
        descent.Events(users, np.arange(6), np.ones(6), steps_back, np.ones(6, bool))
    )

    assert examples.rates == pytest.approx([0, 0.5**0.5, 0.5**0.5, 1, 0, 1])
    assert csr_array(examples.build_windows(np.array([2, 3, 5])), (3, 6)).toarray().tolist() == [
        [1, 0, 0, 0, 0, 0],
        [0.5, 1, 1, 0, 0, 0],
        [0, 0, 0, 0, 1, 0],
    ]


def build_events(users, choose_item):
    rows = [
        {"user_id": user, "item_id": choose_item(user, step), "position": step}
        for user in users
        for step in range(STEP_COUNT)
    ]
    return pyarrow.Table.from_pylist(rows)


def train_on_cycle(user_count=600, **options):
    """Each user takes consecutive items. With 15 users, every feature keeps its default weight."""
    events = build_events(range(user_count), lambda user, step: (7 * user + step) % ITEM_COUNT)
    return cfsql.train(duckdb.connect(), events, "m", order_col="position", **OPTIONS, **options)


def read_vectors(model, name):
    get_name = model.manifest.object_names.get_internal_name
    query = f"FROM {get_name(name, 'auto')} JOIN {get_name('items')} USING (item_idx)"
    rows = model.con.sql(query).select("item_id, factors").fetchall()
    return {item: np.array(vector) for item, vector in rows}


@pytest.fixture(scope="module")
def small_model():
    return train_on_cycle(15, threads=1)


@pytest.mark.slow
def test_vectors_learn_the_direction_of_transitions(monkeypatch):
    monkeypatch.setattr("cfsql.algorithms.auto.validation._MIN_EFFECT", 0)
    model = train_on_cycle(threads=1)
    inputs, outputs = (read_vectors(model, f"sequence_{each}s") for each in ("input", "output"))

    for item, vector in inputs.items():
        assert vector @ outputs[(item + 2) % ITEM_COUNT] > vector @ outputs[(item - 2) % ITEM_COUNT]


@pytest.mark.slow
def test_contribution_is_the_documented_formula(small_model):
    inputs, outputs = (read_vectors(small_model, f"sequence_{x}s") for x in ("input", "output"))
    learned = small_model.manifest.learned
    index = learned["signals"]["features"].index("sequence_vectors")
    value = (inputs[20] / 3 + inputs[22] / 2 + inputs[21]) @ outputs[23]
    expected = learned["weights"][2][index] * np.log1p(value / learned["scales"][2][index])

    terms = dict(small_model.explain_score(None, 23, recent=[20, 22, 21]).fetchall())

    assert terms["sequence_vectors"] == pytest.approx(expected, rel=1e-2)
    assert expected > 0


@pytest.mark.slow
def test_vectors_do_not_depend_on_the_thread_count(small_model):
    np.testing.assert_equal(
        *(
            read_vectors(each, "sequence_inputs")
            for each in (small_model, train_on_cycle(15, threads=3))
        )
    )


@pytest.mark.slow
def test_update_continues_the_vectors_and_adds_new_items():
    model = train_on_cycle(15, threads=1)
    before = read_vectors(model, "sequence_outputs")
    batch = build_events(range(100, 110), lambda _, step: step if step != 6 else 1000)

    cfsql.update("m", batch, con=model.con, threads=1)

    after = read_vectors(cfsql.open_model("m", model.con), "sequence_outputs")
    assert after.keys() == before.keys() | {1000}
    assert 0.9 < min(before[item] @ after[item] for item in before) < 0.9999
    assert after[1000] @ after[5] > after[1000] @ after[35] + 0.3


@pytest.mark.slow
def test_items_outside_the_sample_have_vectors(monkeypatch):
    monkeypatch.setattr(fitting, "_MAX_EVENTS", STEP_COUNT)

    assert len(read_vectors(train_on_cycle(15, threads=1), "sequence_outputs")) == ITEM_COUNT


@pytest.mark.slow
def test_unordered_data_has_no_sequence_vectors():
    events = build_events(range(15), lambda user, step: user + step).drop_columns("position")
    model = cfsql.train(duckdb.connect(), events, "m", **OPTIONS)

    assert json.loads(model.info()["weights"])["next"].keys() == {"als", "neighbors", "trend"}
