"""Models written by earlier releases still work. The fixtures must never be regenerated."""

import json
import lzma
from pathlib import Path

import duckdb
import pyarrow
import pytest

import cfsql
from tests.support import fetch_column

pytestmark = pytest.mark.slow

FIXTURE_DIRECTORY = Path(__file__).parent
FIXTURES = sorted(FIXTURE_DIRECTORY.glob("format-*/*.duckdb.xz"))


# Format 2 counts an item twice if it is both rated and recent, so the recent items are unrated.
VISITS = """
    WITH visits AS (
        SELECT user_id, list(item_id ORDER BY item_id)[:user_id % 4] AS recent, [7, user_id] AS pinned
        FROM (FROM range(1, 30) AS users (user_id), picks.items) ANTI JOIN picks.ratings USING (user_id, item_id)
        GROUP BY user_id
    )
"""
# A released model runs these with its stored macros, which are the reference for its migrated copy.
FORMAT_2_CALLS = [
    f"{VISITS} FROM picks.recommend_for('visits', 50, seen := 'include')",
    f"{VISITS} FROM picks.recommend_for('visits', 4, excluding := [3, 5], cap_by := 'genre', cap := 2)",
    "FROM picks.recommend(2, seen := 'only')",
    "FROM picks.recommend(NULL, recent := [4, 6], diversity := 0.5)",
    "FROM picks.recommend_given([3, 8, 3], ratings := [5, 1, 4])",
]


def get_fixture_id(path):
    return f"{path.parent.name}/{path.name.partition('.')[0]}"


def select_fixtures(*ids):
    paths = [FIXTURE_DIRECTORY / f"{each}.duckdb.xz" for each in ids]
    return pytest.mark.parametrize("released_model", paths, ids=get_fixture_id, indirect=True)


@pytest.fixture(params=FIXTURES, ids=get_fixture_id)
def released_model(request, tmp_path):
    """The model, and the result of each query at the time of its release."""
    path = tmp_path / "picks.duckdb"
    path.write_bytes(lzma.decompress(request.param.read_bytes()))
    recorded = request.param.with_name(
        request.param.name.replace(".duckdb.xz", ".json")
    ).read_text()
    with cfsql.open_model(path, threads=1) as model:
        yield (
            model,
            json.loads(recorded, parse_float=lambda text: pytest.approx(float(text), abs=1e-5)),
        )


def assert_results_match(model, recorded_results):
    for query, rows in recorded_results.items():
        assert list(map(list, model.con.sql(query).fetchall())) == rows, query


def test_released_model_returns_recorded_results_and_updates(released_model):
    model, recorded_results = released_model
    assert_results_match(model, recorded_results)
    before = model.view("ratings").order("1, 2").fetchall()
    copied_rows = [(99, *row[1:]) for row in before if row[0] == 3]
    rows = [
        {"user_id": user, "item_id": item, "rating": rating} | ({"timestamp": at} if at else {})
        for user, item, rating, _, at, _ in copied_rows
    ]
    cfsql.update(model, pyarrow.Table.from_pylist(rows), threads=1)
    assert model.view("ratings").order("1, 2").fetchall() == before + copied_rows
    assert model.info()["format_version"] == "3"
    assert fetch_column(model.recommend(99, 1), "method") == fetch_column(
        model.recommend(3, 1), "method"
    )


def test_migrated_copy_returns_recorded_results(released_model, tmp_path):
    model, recorded_results = released_model
    model.save(tmp_path / "copy.duckdb", name="picks")
    with cfsql.open_model(tmp_path / "copy.duckdb", threads=1) as copy:
        assert_results_match(copy, recorded_results)
        for call in FORMAT_2_CALLS if model.manifest.format_version == 2 else ():
            expected = model.con.sql(call).fetchall()
            assert copy.con.sql(call).fetchall() == [pytest.approx(row) for row in expected], call


@select_fixtures("format-2/auto", "format-2/hybrid", "format-2/sequence")
def test_batch_scorer_reads_format_2(released_model, monkeypatch):
    model, _ = released_model
    monkeypatch.setattr("cfsql.client.model._MAX_SQL_SCORES", 0)
    visits = model.con.sql(f"{VISITS} FROM visits")
    expected = model.con.sql(f"{VISITS} FROM picks.recommend_for('visits', 3)").fetchall()
    assert model.recommend_for(visits, 3).fetchall() == [pytest.approx(row) for row in expected]


@select_fixtures("format-1/hybrid", "format-2/auto")
def test_released_model_serves_all_users_and_forgets(released_model):
    model, _ = released_model
    assert fetch_column(model.recommend_all(3))[:3] == fetch_column(model.recommend(1, 3))
    expected = model.view("ratings").filter("user_id <> 2").order("1, 2").fetchall()
    assert cfsql.forget(model, [2], threads=1) == 1
    assert model.view("ratings").order("1, 2").fetchall() == expected


@select_fixtures("format-1/als", "format-2/als")
def test_erasing_absent_user_migrates_without_changing_results(released_model):
    model, recorded_results = released_model
    assert cfsql.forget(model, [12345], threads=1) == 0
    assert model.manifest.erasures.has_erasures
    assert_results_match(model, recorded_results)


@pytest.mark.parametrize("is_saved_to_file", [False, True])
def test_format_1_schema_reads_only_appended_rows(tmp_path, is_saved_to_file):
    """The orders have repeats, and partial and full returns. User 1 returned item 20."""
    path = tmp_path / "shop.duckdb"
    path.write_bytes(
        lzma.decompress((FIXTURE_DIRECTORY / "format-1/shop-database.xz").read_bytes())
    )
    with duckdb.connect(path) as con:
        model = cfsql.open_model("picks", con)
        assert fetch_column(model.recommend_all(2).filter("user_id = 1")) == fetch_column(
            model.recommend(1, 2)
        )
        if is_saved_to_file:
            model.save(tmp_path / "copy.duckdb")
            model = cfsql.open_model(tmp_path / "copy.duckdb")
        for day in (1, 2):
            con.execute(f"INSERT INTO orders VALUES (4, 20, 2, '2024-05-0{day} 09:00:07')")
            assert cfsql.update(model, "orders", con=con) == 1
        assert cfsql.forget(model, [5]) == 1
        retrained = cfsql.train(con, "FROM orders WHERE user_id <> 5", "fresh", algorithm="popular")
        pairs = [each.view("ratings").order("1, 2").fetchall() for each in (model, retrained)]
        assert pairs[0] == pairs[1]
        assert 20 not in fetch_column(model.recommend(1, 99))


def test_format_2_schema_preserves_events_erasure_and_previous_version(tmp_path):
    """It was trained without user 12, updated with them, and then user 5 was erased."""
    path = tmp_path / "shop.duckdb"
    path.write_bytes(
        lzma.decompress((FIXTURE_DIRECTORY / "format-2/shop-database.xz").read_bytes())
    )
    with duckdb.connect(path) as con:

        def find_missing_users():
            return set(range(1, 13)) - set(fetch_column(con.sql("FROM picks.users"), "user_id"))

        assert find_missing_users() == {5}
        assert fetch_column(con.sql("FROM picks.recommend(1, 3)"), "method") == ["auto"] * 3
        assert cfsql.update("picks", "events", con=con) == 0
        assert cfsql.rollback("picks", con=con) == 1
        assert find_missing_users() == {5, 12}
        assert cfsql.update("picks", "events", con=con) == 8
        assert find_missing_users() == {5}


@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.recommend(1, promote=[2]),
        lambda model: model.recommend_all(boost={(1, 2): 5}),
        lambda model: model.rank_items(1, [2]),
        lambda model: model.reasons(1, 2, recent=[3]),
        lambda model: model.similar_items_for(model.con.sql("SELECT 1 AS item_id, [2] AS among")),
    ],
)
def test_format_2_rejects_an_argument_that_its_macros_would_ignore(call, tmp_path):
    archive = Path(__file__).parent / "format-2" / "popular.duckdb.xz"
    (tmp_path / "picks.duckdb").write_bytes(lzma.decompress(archive.read_bytes()))
    with (
        cfsql.open_model(tmp_path / "picks.duckdb") as model,
        pytest.raises(cfsql.CfsqlError, match=r"cfsql 0\.3"),
    ):
        call(model)
