import duckdb
import numpy as np
import pyarrow
import pytest

import cfsql
from cfsql import CfsqlError
from cfsql.algorithms.factors.objectives import MatrixSize
from cfsql.algorithms.factors.search import ValidationUsers
from tests.support import ROOT, fetch_column, make_clustered_ratings, parse_ratings

pytestmark = pytest.mark.slow


@pytest.fixture
def train():
    with duckdb.connect() as con:
        yield lambda source, **options: cfsql.train(
            con, source, "picks", **{"algorithm": "als", "shortlist": 0} | options
        )


@pytest.fixture(scope="module")
def default_model():
    with duckdb.connect() as con:
        yield cfsql.train(con, make_clustered_ratings(), "picks", algorithm="als", shortlist=0)


def fetch_factors(model, entity_type):
    return np.array(
        fetch_column(model.view(f"{entity_type}_factors").order(f"{entity_type}_id"), "factors")
    )


def build_binary_matrix():
    """Return the planted data as a matrix of 0 and 1."""
    matrix = np.zeros((60, 40))
    matrix[
        make_clustered_ratings()["user_id"].to_numpy() - 1,
        make_clustered_ratings()["item_id"].to_numpy() - 1,
    ] = 1
    return matrix


def test_ranking_vectors_solve_the_normal_equations_on_both_sides(train):
    model = train(
        make_clustered_ratings(),
        feedback="binary",
        factors=6,
        alpha=4,
        regularization=3,
        iterations=300,
    )
    users, items, matrix = (
        fetch_factors(model, "user"),
        fetch_factors(model, "item"),
        build_binary_matrix(),
    )
    for vectors, fixed, rows in ((users, items, matrix), (items, users, matrix.T)):
        for vector, row in zip(vectors, rows, strict=True):
            weighted = fixed.T * (1 + 4 * row)
            exact = np.linalg.solve(weighted @ fixed + 3 * np.eye(6), weighted @ row)
            assert vector == pytest.approx(exact, abs=2e-3)
    scores = {
        item: score for _, item, _, score, _ in model.recommend(5, 40, seen="include").fetchall()
    }
    assert [scores[item] for item in range(1, 41)] == pytest.approx(items @ users[4], abs=1e-5)


def test_ease_agrees_with_a_ridge_regression_for_each_item(train):
    model = train(make_clustered_ratings(), algorithm="ease", feedback="binary", regularization=4)
    matrix = build_binary_matrix()
    scaled = matrix * matrix.sum(axis=1, keepdims=True) ** -0.125
    scaled /= np.sqrt((scaled**2).sum() / matrix.sum())
    rows = [row for row in model.recommend(5, 40, seen="include").fetchall() if row[4] == "ease"]
    assert len(rows) > 10
    for _, item, _, score, _ in rows:
        others = np.delete(scaled, item - 1, axis=1)
        penalty = np.diag(4 + (others**2).sum(axis=0) / 2)
        weights = np.linalg.solve(others.T @ others + penalty, others.T @ scaled[:, item - 1])
        assert score == pytest.approx(np.delete(matrix[4], item - 1) @ weights, abs=1e-4)


@pytest.mark.parametrize("algorithm", ["als", "bpmf"])
def test_planted_ratings_are_recovered_on_a_large_scale(train, algorithm):
    scale = 1000
    random = np.random.default_rng(0)
    truth = random.normal(size=(300, 3)) @ random.normal(size=(3, 100)) + random.normal(size=100)
    user, item = np.divmod(random.permutation(30_000), 100)
    noisy = scale * (truth[user, item] + random.normal(0, 0.3, len(user)))
    table = pyarrow.table({"user_id": user, "item_id": item, "rating": noisy})
    options = {"iterations": 60} if algorithm == "bpmf" else {}
    model = train(
        table[:18_000], algorithm=algorithm, objective="rating", feedback="explicit", **options
    )
    predicted = np.array(fetch_column(model.predict_for(table[18_000:]), "predicted"))
    assert np.sqrt(np.mean((predicted - noisy[18_000:]) ** 2)) < 0.4 * scale


DISJOINT, OUTLIER = "u: a=1; v: b=2; w: c=5", "u: a=1 b=1; v: a=1 b=660"


# With implicit feedback, bpmf runs the code of als. Its sampler reads no penalty.
@pytest.mark.parametrize(
    ("algorithm", "feedback", "penalty", "data"),
    [
        ("als", "explicit", None, DISJOINT),
        ("als", "explicit", 1e-6, OUTLIER),
        ("als", "explicit", 1e6, DISJOINT),
        ("als", "implicit", None, OUTLIER),
        ("als", "implicit", 1e-6, DISJOINT),
        ("als", "implicit", 1e6, OUTLIER),
        ("bpmf", "explicit", 1e-6, DISJOINT),
        ("bpmf", "explicit", None, OUTLIER),
    ],
)
def test_factors_stay_finite_on_degenerate_data(train, algorithm, feedback, penalty, data):
    options = {"factors": 16, "iterations": 100, "regularization": penalty, "feedback": feedback}
    model = train(parse_ratings(data), algorithm=algorithm, **options)
    assert (
        np.isfinite(fetch_factors(model, "user")).all()
        and np.isfinite(fetch_factors(model, "item")).all()
    )
    scores = fetch_column(model.recommend("u", seen="include"), "score")
    assert len(scores) >= 2 and np.isfinite(scores).all()


def test_divergence_raises_and_preserves_the_previous_model(default_model):
    expected = default_model.recommend(1).fetchall()
    with pytest.raises(CfsqlError, match="no longer finite"):
        cfsql.train(
            default_model.con,
            make_clustered_ratings(),
            "picks",
            algorithm="als",
            alpha=1e38,
            regularization=1,
        )
    assert default_model.recommend(1).fetchall() == expected


def test_isolated_user_gets_popular_items(train):
    isolated_user = pyarrow.table({"user_id": [99], "item_id": [99], "rating": [5.0]})
    model = train(pyarrow.concat_tables([make_clustered_ratings(), isolated_user]), factors=3)
    assert fetch_column(model.recommend(99)) == fetch_column(model.recommend(12345))


@pytest.mark.parametrize(
    "option",
    [
        {"factors": 2},
        {"iterations": 1},
        {"regularization": 9.0},
        {"penalty_growth": 1.0},
        {"alpha": 7.0},
        {"damping": 1.0},
        {"rating_factors": 1},
        {"rating_regularization": 0.5},
        {"objective": "rating"},
    ],
    ids=str,
)
def test_explicit_option_is_stored_and_changes_the_result(train, default_model, option):
    def fetch_results(model):
        return fetch_column(model.recommend(1), "score"), model.predict(1, 2)

    model = train(make_clustered_ratings(), **option)
    assert option.items() <= model.manifest.options.items()
    assert not set(option) & set(model.manifest.inferred_options)
    assert fetch_results(model) != fetch_results(default_model)


@pytest.mark.parametrize("algorithm", ["als", "ease"])
def test_inferred_options_are_reported_and_reproduce_the_model(train, algorithm):
    sample = ROOT / "data" / "ratings.csv"
    model = train(sample, algorithm=algorithm, threads=1)
    assert "regularization" in model.info()["chosen_from_data"]
    lists, options = model.recommend_all().fetchall(), model.manifest.options
    assert train(sample, algorithm=algorithm, threads=2).recommend_all().fetchall() == lists
    assert train(sample, algorithm=algorithm, **options).recommend_all().fetchall() == lists


def test_search_chooses_recency_for_a_changing_catalog(train):
    random = np.random.default_rng(0)
    day = random.integers(0, 360, 30_000)
    orders = {
        "user_id": random.integers(0, 1500, len(day)),
        "item_id": day // 2 + random.integers(0, 30, len(day)),
    }
    source = pyarrow.table(
        orders | {"timestamp": np.datetime64("2024-01-01", "s") + day.astype("timedelta64[D]")}
    )
    fixed = {"factors": 16, "regularization": 10, "alpha": 1}
    undecayed = np.median(fetch_column(train(source, recency=0, **fixed).recommend_all(5)))
    model = train(source)
    assert 0 < model.manifest.options["recency"] < 100
    assert np.median(fetch_column(model.recommend_all(5))) > undecayed + 30  # items 60 days newer


@pytest.mark.parametrize(("has_times", "factors"), [(True, 64), (False, 128)])
def test_small_gain_increases_factors_only_without_timestamps(
    train, monkeypatch, has_times, factors
):
    def favor_more_factors(self, mapper, users, items):
        return 1.04 if users.shape[1] > 64 else 1.0

    monkeypatch.setattr(ValidationUsers, "compute_ndcg", favor_more_factors)
    user, item, day = np.random.default_rng(0).integers(0, 600, (3, 20_000))
    times = {"timestamp": np.datetime64("2024-01-01", "s") + day.astype("timedelta64[D]")}
    source = pyarrow.table({"user_id": user, "item_id": item} | (times if has_times else {}))
    assert train(source).manifest.options["factors"] == factors


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"algorithm": "ease", "memory_limit": "200MB"},
            r"ease takes [\d,]+ items, and there are 9,000",
        ),
        ({"factors": 2048, "memory_limit": "200MB"}, "lower factors="),
        ({"factors": 5000}, "from 1 up to 2,048"),
        ({"objective": "rating"}, "needs ratings"),
        ({"recency": 30}, "needs timestamps"),
        ({"neighbors": 5}, "requires algorithm='user-knn' or algorithm='item-knn'"),
        ({"factor": 5}, "Did you mean factors"),
    ],
)
def test_invalid_options_raise_with_a_hint(train, options, message):
    with pytest.raises(CfsqlError, match=message):
        train(pyarrow.table({"user_id": range(9000), "item_id": range(9000)}), **options)


@pytest.mark.parametrize(
    ("size", "iterations"),
    [
        ((1_000, 50, 50), 12),
        ((2_000_000, 10_000, 5_000), 12),
        ((4_000_000, 10_000, 5_000), 6),
        ((10**9, 10**7, 10**6), 5),
        ((10**7, 10**6, 10**6), 8),  # ten ratings to a row
    ],
)
def test_default_iterations_depend_on_size_and_density(size, iterations):
    assert MatrixSize(*size).estimate_iterations() == iterations


def test_stored_tables_are_sorted_by_user(train):
    user, item = np.divmod(np.random.default_rng(0).choice(4_000_000, 300_000, replace=False), 2000)
    rows = pyarrow.table({"user_id": user, "item_id": item})
    model = train(rows, factors=4, regularization=1, iterations=1, threads=2, shortlist=100)

    def fetch_stored(table, columns):
        return model.con.sql(
            f"SELECT {columns} FROM {model.manifest.object_names.get_internal_name(table)}"
        ).fetchall()

    assert fetch_stored("ratings", "user_idx, item_idx") == sorted(zip(user, item, strict=True))
    expected_ranks = [(each, rank) for each in [*range(2000), -1] for rank in range(1, 101)]
    assert fetch_stored("shortlists", "user_idx, rank") == expected_ranks
