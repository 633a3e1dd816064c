"""How columns of attributes become profiles, tested through similar_items."""

import numpy as np
import pytest

import cfsql

pytestmark = pytest.mark.slow


def compute_similarities(con, *columns):
    """Return the similarity matrix of items whose attributes are these (name, SQL list) columns."""
    cells = ", ".join(f"unnest({values}) AS {name}" for name, values in columns)
    items = con.sql(f"SELECT generate_subscripts({columns[0][1]}, 1) - 1 AS item_id, {cells}")
    ratings = "SELECT 1 AS user_id, 0 AS item_id, 5 AS rating"
    model = cfsql.train(con, ratings, "m", items=items, algorithm="content", shortlist=0)
    matrix = np.zeros((len(items), len(items)))
    for item, other, _, similarity in model.view("similarities").fetchall():
        matrix[item, other] = similarity
    return matrix


GENRES = ("genres", "['a|b', 'a', 'b|c', 'c', 'a|b', 'a|d']")
HAS_GENRE = np.array(
    [[1, 1, 0, 0], [1, 0, 0, 0], [0, 1, 1, 0], [0, 0, 1, 0], [1, 1, 0, 0], [1, 0, 0, 1]]
)


def compute_tf_idf_cosines(has_term):
    vectors = has_term * np.log(len(has_term) / has_term.sum(axis=0))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors @ vectors.T - np.eye(len(has_term))


@pytest.mark.parametrize(
    "columns",
    [
        [GENRES],
        [("genres", "['A, B', 'a', 'b;c', 'c', '[\"a\", \"b\"]', 'á | d']")],
        [("genres", "[['a', 'b'], ['a', NULL], ['b', 'c'], ['c'], ['b', 'a', 'a'], ['a', 'd']]")],
        [("tags", "[[1, 2], [1], [2, 3], [3], [1, 2], [1, 4]]")],
        [(f"is_{n}", str(flags.tolist())) for n, flags in enumerate(HAS_GENRE.T)],
        [(f"is_{n}", str((flags > 0).tolist())) for n, flags in enumerate(HAS_GENRE.T)],
        [('"it\'s ""$field"" -- own.x"', GENRES[1])],
        [("attributes", GENRES[1])],
    ],
    ids=[
        "bars",
        "commas",
        "lists",
        "number lists",
        "0 and 1",
        "booleans",
        "odd name",
        "reserved name",
    ],
)
def test_every_set_encoding_gives_tf_idf_cosines(con, columns):
    assert compute_similarities(con, *columns) == pytest.approx(
        compute_tf_idf_cosines(HAS_GENRE), abs=1e-5
    )


def test_uninformative_columns_do_not_change_similarities(con):
    format_list = "list_transform(range(6), lambda i: {})".format
    uninformative = [
        ("url", format_list("'https://example.com/a,b/' || i")),
        ("code", format_list("md5(i::VARCHAR)::UUID")),
        ("tmdbId", format_list("100 + i")),
        ("shop", format_list("'the same shop'")),
        ("tax", format_list("19")),
        ("listed", format_list("true")),
        ("blank", format_list("NULL::VARCHAR")),
        ("broken", format_list("'nan'::DOUBLE")),
        ("picture", format_list("encode((i % 2)::VARCHAR)")),
        ("embedding", format_list("[0.3, 1]::FLOAT[]")),
    ]
    assert compute_similarities(con, GENRES, *uninformative) == pytest.approx(
        compute_tf_idf_cosines(HAS_GENRE), abs=1e-5
    )


@pytest.mark.parametrize(
    "values",
    [
        "[100, 110, 500, 510, 900, 910]",
        "[-1.5, -1.4, 0.0, 0.1, 2.5, 2.6]",
        "[make_date(year, 1, 1) FOR year IN [1950, 1951, 1980, 1981, 2020, 2021]]",
        "['Lunch box', 'Lunch bag, blue', 'Candle jar', 'Candle tray', 'Tea cup', 'Cup tree']",
    ],
    ids=["numbers", "decimals", "dates", "words"],
)
def test_near_values_and_shared_words_are_most_similar(con, values):
    assert compute_similarities(con, ("x", values)).argmax(axis=1).tolist() == [1, 0, 3, 2, 5, 4]


def test_outlier_does_not_make_other_numbers_similar(con):
    matrix = compute_similarities(
        con, ("price", "[1, 2, 3, 4, 5, 6, 7, 8, 1e308, -1e308, 'inf', NULL]")
    )
    assert matrix[0, 1] > 0.8 > matrix[0, 7]


@pytest.mark.parametrize(
    "column",
    [("brand_id", "[7, 8, 7, 8]"), ("city", "['New York', 'New Delhi', 'New York', 'New Delhi']")],
)
def test_categories_match_only_exactly(con, column):
    assert compute_similarities(con, column)[0].tolist() == pytest.approx([0, 0, 1, 0])


def test_long_description_has_same_weight_as_category(con):
    words = "list_transform(range(18), lambda i: (i // 2)::VARCHAR).list_transform(lambda n: {})"
    text = words.format("array_to_string([w || n FOR w IN ['ab', 'cd', 'ef', 'gh', 'ij']], ' ')")
    category = "list_transform(range(18), lambda i: 'kind' || i % 9)"
    matrix = compute_similarities(con, ("description", text), ("category", category))
    assert matrix[0, 1] == pytest.approx(0.5, abs=1e-5)
    assert matrix[0, 9] == pytest.approx(0.5, abs=1e-5)


def test_extreme_number_has_same_weight_as_category(con):
    years = "list_transform(range(40), lambda i: if(i < 2, 2030, 1950 + i))"
    genres = "list_transform(range(40), lambda i: 'kind' || i % 5)"
    matrix = compute_similarities(con, ("year", years), ("genre", genres))
    assert matrix[0, [1, 5]] == pytest.approx([0.5, 0.5], abs=1e-5)


def test_profile_has_at_most_64_terms(con):
    tags = "list_transform(range(4), lambda i: range(i % 2 * 100, i % 2 * 100 + 100))"
    assert compute_similarities(con, ("tags", tags))[0, 2] == pytest.approx(0.64, abs=1e-5)


def test_attributes_without_shared_terms_are_rejected(con):
    with pytest.raises(cfsql.CfsqlError, match="no usable attribute"):
        compute_similarities(con, ("title", "['x', 'y', 'z']"))
