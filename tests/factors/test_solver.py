import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

from cfsql.algorithms.ease import compute_gram, invert_positive_definite
from cfsql.algorithms.factors import solver
from cfsql.algorithms.factors.solver import build_blocked_rows, generate_random_vectors, solve_rows
from cfsql.algorithms.factors.top_k import select_sparse_top_k, select_top_k

seeds = st.integers(0, 10_000)


def make_sparse_matrix(random, rows, columns):
    """Return a matrix with rows of very different lengths, some empty, and its shuffled entries."""
    dense = random.uniform(1, 2, (rows, columns)).astype("f4")
    dense *= random.random((rows, columns)) < random.random((rows, 1)) ** 4
    row, column = (index.astype("i4") for index in np.nonzero(dense))
    order = random.permutation(len(row))
    return dense, (row[order], column[order], dense[row, column][order])


@given(seeds, st.integers(1, 12), st.integers(1, 30))
def test_solver_converges_to_the_exact_solution(seed, k, length):
    random = np.random.default_rng(seed)
    fixed, target, prior, initial = (
        random.normal(size=shape).astype("f4")
        for shape in ((5, length, k), (5, length), (5, k), (5, k))
    )
    confidence, diagonal = (
        random.uniform(0.5, 3, shape).astype("f4") for shape in ((5, length), (5, k))
    )
    solved = solve_rows(
        initial, fixed, confidence, target, diagonal, np.ones(k, "f4"), 3 * k, prior
    )
    for row, y in enumerate(fixed.astype(float)):
        system = np.diag(diagonal[row]) + y.T @ np.diag(confidence[row]) @ y
        assert solved[row] == pytest.approx(
            np.linalg.solve(system, prior[row] + target[row] @ y), abs=1e-3
        )


def test_infinite_mean_square_holds_a_coordinate_constant():
    # Minimizing (5 - x - 2·1)² + x² gives x = 1.5.
    initial, fixed, one = (
        np.array([[0, 1]], "f4"),
        np.array([[[1, 2]]], "f4"),
        np.ones((1, 1), "f4"),
    )
    solved = solve_rows(initial, fixed, one, 5 * one, np.ones(2, "f4"), np.array([1, np.inf], "f4"))
    assert solved.tolist() == [[1.5, 1]]


def test_random_vector_depends_only_on_position_and_seed():
    vectors = generate_random_vectors(np.arange(2000), 16, seed=1)
    assert (generate_random_vectors(np.array([7, 3]), 16, seed=1) == vectors[[7, 3]]).all()
    reseeded = generate_random_vectors(np.arange(2000), 16, seed=2)
    assert abs(np.corrcoef(vectors.ravel(), reseeded.ravel())[0, 1]) < 0.03
    assert np.abs(np.corrcoef(vectors.T) - np.eye(16)).max() < 0.1


@given(seeds, st.sampled_from([50, 10**6]), st.sampled_from([1, 50_000]), st.integers(1, 4))
def test_blocks_contain_every_rating_once(seed, partition_size, factors, tile_count):
    dense, entries = make_sparse_matrix(np.random.default_rng(seed), 40, 60)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(solver, "_PARTITION_RATINGS", partition_size)
        side = build_blocked_rows(*entries, 40, factors, tile_count)
    rebuilt = np.zeros((40, 61), "f4")
    for block in side.blocks:
        np.add.at(rebuilt, (block.rows[:, None], block.columns), block.values)
        assert (block.mask.sum(axis=1) == side.counts[block.rows]).all()
    assert (rebuilt[:, :-1] == dense).all() and not rebuilt[:, -1].any()


@given(seeds, st.integers(1, 700), st.integers(1, 30))
def test_top_k_matches_a_full_sort(seed, width, n):
    scores = np.random.default_rng(seed).normal(size=(7, width)).astype("f4")
    scores[0, ::2] = -np.inf
    n = min(n, width // 2) or 1
    best, values = select_top_k(scores, n)
    assert (best == np.argsort(-scores, axis=1, kind="stable")[:, :n]).all()
    assert (values == -np.sort(-scores, axis=1)[:, :n]).all()


@given(seeds, st.integers(2, 700), st.integers(1, 30))
def test_top_k_breaks_ties_by_column(seed, width, n):
    scores = np.random.default_rng(seed).integers(1, 30, (7, width)).astype("f4")
    n = min(n, width)
    assert (select_top_k(scores, n)[0] == np.argsort(-scores, axis=1, kind="stable")[:, :n]).all()


@pytest.mark.slow
def test_the_gram_matrix_and_its_inverse_agree_with_dense_algebra():
    dense, entries = make_sparse_matrix(np.random.default_rng(0), 500, 900)
    gram = compute_gram(map, build_blocked_rows(*entries, 500, 4096), 900)
    np.testing.assert_allclose(gram, dense.T @ dense, rtol=1e-4)
    gram += 5 * np.eye(900, dtype="f4")
    exact = np.linalg.inv(gram.astype(float))
    np.testing.assert_allclose(invert_positive_definite(map, gram), exact, atol=1e-4)


@given(seeds, st.integers(1, 2000), st.integers(1, 30), st.sampled_from(["f4", "f8"]))
def test_top_k_pads_short_rows_with_the_first_unscored_columns(seed, width, n, dtype):
    random = np.random.default_rng(seed)
    scores = random.integers(-3, 30, (9, width)).astype(dtype)
    scores[random.random(scores.shape) > random.random((9, 1)) ** 6] = -np.inf
    best, values = select_top_k(scores, n)
    assert (best == np.argsort(-scores, axis=1, kind="stable")[:, :n]).all()
    assert (values == -np.sort(-scores, axis=1)[:, :n]).all()


@given(seeds, st.integers(1, 200))
def test_solver_step_does_not_depend_on_tile_size(seed, floats):
    random = np.random.default_rng(seed)
    initial, fixed, confidence, target = (
        random.uniform(0.1, 1, shape).astype("f4") for shape in ((9, 4), (9, 6, 4), (9, 6), (9, 6))
    )
    system = (fixed, confidence, target, np.ones(4, "f4"), np.ones(4, "f4"))
    untiled = solve_rows(initial, *system)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(solver, "_TILE_FLOATS", floats)
        assert (solve_rows(initial, *system) == untiled).all()


@given(seeds, st.integers(1, 30), st.sampled_from(["f4", "f8"]))
def test_sparse_top_k_matches_a_full_sort(seed, n, dtype):
    random = np.random.default_rng(seed)
    stored = random.random((9, 900)) < random.random((9, 1)) ** 4
    scores = (random.integers(1, 6, stored.shape) * stored).astype(dtype)  # with many ties
    excluded = np.nonzero(random.random(stored.shape) < 0.3)
    matrix = csr_array(scores) @ csr_array(np.eye(900, dtype=dtype))  # a product is not sorted
    best, values = select_sparse_top_k(matrix, excluded, n)

    scores[~stored] = scores[excluded] = -np.inf
    expected = np.argsort(-scores, axis=1, kind="stable")[:, :n]
    assert (values == np.take_along_axis(scores, expected, 1)).all()
    assert (best == expected)[np.isfinite(values)].all()
