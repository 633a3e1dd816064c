"""Small cases whose results are simple arithmetic."""

import numpy as np
import pyarrow
import pytest

import cfsql
from tests.knn.dense import CLASSIC
from tests.support import fetch_column, make_clustered_ratings, parse_ratings

PEARSON = CLASSIC | {"similarity": "pearson"}
EQUAL_VALUES = parse_ratings("u: a=1 b=1; v: a=1 b=1 c=1")


def fetch_neighbors(model, user):
    rows = model.view("neighbors").filter(f"user_id = '{user}'").to_dicts()
    return {row["neighbor_id"]: row["similarity"] for row in rows}


@pytest.mark.slow
def test_pearson_uses_shared_ratings_and_cosine_uses_all(train):
    rows = parse_ratings("u: a=1 b=2 c=5; v: a=4 b=5 d=1")
    assert fetch_neighbors(train(rows, **PEARSON), "u") == {"v": 1}
    cosine = fetch_neighbors(train(rows, neighborhood="all", **CLASSIC), "u")
    assert cosine == {"v": pytest.approx(-20 / 78)}


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [PEARSON, PEARSON | {"center": "none"}, CLASSIC, CLASSIC | {"impute": "user-mean"}]
)
def test_constant_ratings_have_no_similarity(train, options):
    model = train(
        parse_ratings("u: a=4.2 b=4.2 c=4.2; v: a=1 b=2 c=3"), neighborhood="all", **options
    )
    assert fetch_neighbors(model, "u") == {}
    assert 1 <= model.predict("u", "a") <= 4.2


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"similarity": "cosine"}, {"similarity": "jaccard"}])
def test_overlap_of_one_gives_no_neighbor(train, options):
    assert fetch_neighbors(train(parse_ratings("u: a=1; v: a=5"), **options), "u") == {}


@pytest.mark.slow
def test_prediction_selects_neighbors_among_raters_of_item(train):
    rows = parse_ratings("u: a=5 b=3 c=1; v: a=5 b=3 c=1; w: a=4 b=5 c=3 x=5; z: a=1 b=3 c=5 x=1")
    model = train(rows, neighbors=1, **PEARSON)
    assert fetch_neighbors(model, "u") == {"v": 1}
    assert model.predict("u", "x") == pytest.approx(3.75)


@pytest.mark.slow
def test_prediction_excludes_subject_from_neighbors(train):
    model = train(parse_ratings("u: a=5 b=1 c=5; v: a=5 b=1 c=2"), **PEARSON)
    assert model.predict("u", "c") == pytest.approx(11 / 3 + 2 - 8 / 3)


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 2])
def test_tie_selects_lower_id_in_any_row_order(train, threads):
    rows = parse_ratings("u: a=4 b=2; w: a=5 b=1 x=1.5; v: a=4 b=2 x=4.5")
    shuffled = rows.take(np.random.default_rng(threads).permutation(len(rows)))
    model = train(shuffled, neighbors=1, threads=threads, **PEARSON)
    assert fetch_neighbors(model, "u") == {"v": 1}
    assert model.predict("u", "x") == pytest.approx(4)


@pytest.mark.slow
def test_textbook_preset_uses_neither_clipping_nor_baseline(train):
    model = train(parse_ratings("u: a=5 b=4; v: a=1 b=2 x=1 y=5; w: z=3"), preset="textbook")
    assert model.predict("u", "x") == pytest.approx(4.5 + 1.25)  # v is u's opposite
    assert model.predict("u", "z") == model.predict("nobody", "a") == 2.5


@pytest.mark.slow
def test_item_knn_on_orders_ranks_items_bought_together(train):
    baskets = ["tent pegs bag"] * 4 + ["tent mat bag"] * 2 + ["tea cups bag"] * 20
    lines = [
        {"order_no": number, "sku": sku}
        for number, basket in enumerate(baskets)
        for sku in basket.split()
    ]
    orders = pyarrow.Table.from_pylist(lines)
    model = train(orders, "item", feedback=None, user_col="order_no", item_col="sku")
    assert fetch_column(model.similar_items("tent")) == ["pegs", "bag", "mat"]
    assert fetch_column(model.recommend_given(["tent", "pegs"], n=2)) == ["bag", "mat"]
    assert fetch_column(model.recommend_given(["tea"], n=1)) == ["cups"]


@pytest.mark.slow
def test_each_option_without_formula_test_changes_result(train):
    def get_result(**options):
        model = train(make_clustered_ratings(), "item", **options)
        return model.predict(1, 4), tuple(model.recommend(1, 3).fetchall())

    changes = [{}, {"pull": 1}, {"lists_from": "similarity"}, {"hub_size": 8}]
    assert len({get_result(**options) for options in changes}) == len(changes)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"preset": "textbook"}, {"clusters": 2}])
def test_forget_preserves_resolved_options(train, options):
    model = train(make_clustered_ratings(), **options)
    original_options = model.manifest.options
    cfsql.forget(model, [1])
    assert model.manifest.options == original_options


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"neighborhood": "all", "neighbors": 5},
            "neighbors= cannot be used with neighborhood='all'",
        ),
        ({"neighborhood": "top", "clusters": 5}, "specify neighborhood='cluster'"),
        ({"similarity": "pearson", "impute": "item-mean"}, "specify similarity='cosine'"),
        ({"neighbors": 9, "candidates": 5}, "candidates=5 is too few"),
        ({"feedback": "binary", "similarity": "pearson"}, "similarity='pearson' needs ratings"),
        ({"feedback": "implicit", "center": "baseline"}, "center='baseline' needs ratings"),
    ],
)
def test_conflicting_options_are_rejected(train, options, message):
    with pytest.raises(cfsql.CfsqlError, match=message):
        train(make_clustered_ratings(), **options)


@pytest.mark.parametrize(
    ("options", "feedback"),
    [
        ({"similarity": "pearson"}, "implicit"),
        ({"preset": "textbook"}, "explicit"),
        ({"similarity": "cosine"}, "explicit"),
        ({"center": "mean"}, "implicit"),
    ],
)
def test_undefined_similarity_of_equal_values_is_rejected(train, options, feedback):
    with pytest.raises(cfsql.CfsqlError, match="undefined here, as every value is 1"):
        train(EQUAL_VALUES, feedback=feedback, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"feedback": "explicit"},
        {"feedback": "implicit"},
        {"feedback": "explicit", "similarity": "jaccard", "preset": "textbook"},
        {"feedback": "implicit", "similarity": "jaccard", "center": "mean"},
    ],
)
def test_default_and_jaccard_similarities_accept_equal_values(train, options):
    assert list(fetch_neighbors(train(EQUAL_VALUES, **options), "u")) == ["v"]


@pytest.mark.slow
def test_forget_succeeds_when_remaining_values_are_equal(train):
    model = train(parse_ratings("u: a=1 b=1; v: a=1 b=1; w: a=2 b=5"), similarity="pearson")
    assert cfsql.forget(model, ["w"]) == 1


@pytest.mark.slow
def test_tied_neighbors_are_ranked_by_id_after_update(train):
    model = train(parse_ratings("m: a=5 b=1; z: a=5 b=1"), **PEARSON)
    cfsql.update(model, parse_ratings("b: a=5 b=1"))
    ranked = model.view("neighbors").filter("user_id = 'm'").order("rank")
    assert fetch_column(ranked, "neighbor_id") == ["b", "z"]
