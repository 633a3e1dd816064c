"""`recommend` reads the shortlist or scores all items, and both branches give the same list."""

import duckdb
import pytest

import cfsql
from tests.support import fetch_column, make_catalog, make_clustered_ratings
from tests.warehouse.conftest import create_shop_database


@pytest.fixture(scope="module", params=["als", pytest.param("popular", marks=pytest.mark.slow)])
def model_path(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("calls")
    path = directory / "picks.duckdb"
    with duckdb.connect(create_shop_database(directory)) as con:
        cfsql.train(con, "reviews", path=path, algorithm=request.param).close()
    return path


@pytest.fixture(scope="module")
def model(model_path):
    with duckdb.connect() as con:
        yield cfsql.attach(con, model_path)


# Arguments are handled before any algorithm's SQL runs.
only_als = pytest.mark.parametrize("model_path", ["als"], indirect=True)


@pytest.fixture
def run_in_client(model_path, stock_client):
    return lambda script: stock_client(":memory:", f"ATTACH '{model_path}' (READ_ONLY); {script}")


def has_scoring_in_plan(con, arguments, parameters=None):
    """Return True if the optimized plan of `recommend(arguments)` still reads the ratings."""
    query = f"EXPLAIN (FORMAT json) FROM picks.recommend({arguments})"
    return "cfsql_ratings" in con.execute(query, parameters).fetchall()[0][1]


@pytest.mark.parametrize(
    ("arguments", "parameters"),
    [
        ("1", None),
        ("'1', n := 1 + 1, among := NULL, excluding := [2]", None),
        ("1, recent := [], pinned := NULL::INT[]", None),
        ("?, n := ?, excluding := ?, recent := ?", [1, 3, [2, 4], []]),
    ],
)
def test_plan_omits_scoring_if_the_shortlist_suffices(model, arguments, parameters):
    assert not has_scoring_in_plan(model.con, arguments, parameters)


@pytest.mark.parametrize(
    "rule",
    [
        "among := []",
        "pinned := [3]",
        "recent := [3]",
        "seen := 'include'",
        "diversity := 1",
        "n := 101",
    ],
)
def test_plan_scores_items_if_the_shortlist_may_not_suffice(model, rule):
    assert has_scoring_in_plan(model.con, f"1, {rule}")


def test_plan_scores_items_if_exclusions_may_exhaust_the_shortlist(model):
    assert not has_scoring_in_plan(model.con, f"1, excluding := {list(range(90))}")
    assert has_scoring_in_plan(model.con, f"1, excluding := {list(range(91))}")


@pytest.mark.parametrize(
    ("user", "n"),
    [("1", 0), ("1", 2), ("5", 50), ("8", 2), ("99", 0), ("99", 50), ("'ann'", 2), ("NULL", 50)],
)
def test_shortlist_and_scoring_return_the_same_list(model, user, n):
    cached, scored = (
        model.con.sql(f"FROM picks.recommend({user}, {n}{rule})")
        for rule in ("", ", pinned := [-1]")
    )
    assert cached.types == scored.types
    assert cached.fetchall() == scored.fetchall()


@pytest.mark.parametrize("excluding", [None, [2, "3", None], list(range(4, 101))])
def test_python_call_returns_the_same_rows_and_types_as_sql(model, excluding):
    actual = model.recommend(1, 3, excluding=excluding)
    item_ids = excluding and [int(item) for item in excluding if item]
    expected = model.con.sql("FROM picks.recommend(1, 3, excluding := ?)", params=[item_ids])
    assert (actual.types, actual.fetchall()) == (expected.types, expected.fetchall())


@pytest.mark.slow
def test_list_of_a_replaced_model_is_never_silently_empty(con):
    relation = cfsql.train(con, "reviews", "picks", algorithm="popular").recommend(1, 3)
    cfsql.train(con, "reviews", "picks", algorithm="popular", shortlist=2)
    with pytest.raises(duckdb.Error, match="Call recommend again"):
        relation.fetchall()


USER_ATTRIBUTES = "SELECT range AS user_id, range % 3 AS team FROM range(70)"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "users"),
    [("als", USER_ATTRIBUTES), ("item-knn", None), ("hybrid", USER_ATTRIBUTES)],
)
def test_shortlist_and_scoring_agree_on_cold_start_users_and_items(con, tmp_path, algorithm, users):
    options = {"algorithm": algorithm, "items": make_catalog(range(1, 45)), "users": users}
    with cfsql.train(con, make_clustered_ratings(), path=tmp_path / "m.duckdb", **options) as model:
        for user in (1, 65, 999):
            assert (
                model.recommend(user, 50).fetchall()
                == model.recommend(user, 50, pinned=[-1]).fetchall()
            )
        assert set(fetch_column(model.recommend(65), "method")) == {
            "content" if users else "popular"
        }


@only_als
@pytest.mark.parametrize(
    ("rule", "value", "count"),
    [
        ("among", "[2, 3]", 2),
        ("excluding", "[2, 3]", 5),
        ("seen", "'only'", 1),
        ("among", "NULL", 7),
    ],
)
def test_rule_in_a_prepared_statement_is_applied(run_in_client, rule, value, count):
    script = f"PREPARE pick AS SELECT count(*) FROM picks.recommend($1, {rule} := $2); EXECUTE pick(1, {value})"
    assert run_in_client(script) == [(count,)]


@only_als
def test_lateral_column_arguments_are_applied_in_each_client(run_in_client):
    calls = {
        "user_id": 7,
        "fraction": 8,
        "word": 8,
        "1, n": 3,
        "1, among := among": 2,
        "1, excluding := among": 5,
        "1, pinned := among": 7,
        "1, recent := among": 5,
        "user_id, excluding := requests.among": 5,
        "user_id, n, seen := seen": 1,
    }
    counts = [
        f"""(
            SELECT count(*)
            FROM (VALUES (1, 7.5, 'ann', 3, [2, 3], 'only')) AS requests (user_id, fraction, word, n, among, seen),
                picks.recommend({arguments})
        ) AS count_{number}"""
        for number, arguments in enumerate(calls)
    ]
    assert run_in_client(f"SELECT {', '.join(counts)}") == [tuple(calls.values())]


@pytest.mark.slow
@only_als
def test_volatile_user_argument_returns_one_consistent_list(model):
    for _ in range(10):
        rows = model.con.sql(
            "FROM picks.recommend(1 + CAST(floor(random() * 7) AS INT))"
        ).fetchall()
        assert rows == model.recommend(rows[0][0]).fetchall()


@only_als
@pytest.mark.parametrize("argument", ["n := -1", "n := NULL", "seen := NULL", "seen := 'never'"])
def test_invalid_argument_is_an_error(model, argument):
    with pytest.raises(duckdb.Error, match="must be"):
        model.con.sql(f"FROM picks.recommend(1, {argument})").fetchall()


@pytest.mark.slow
def test_lateral_call_on_a_large_catalog_fits_the_memory_limit(con, tmp_path):
    orders = "SELECT hash(i) % 3000 AS user_id, i % 20000 AS item_id FROM range(60000) AS t (i)"
    items = "SELECT i AS item_id, 'kind' || i % 3 AS kind FROM range(20000) AS t (i)"
    with cfsql.train(
        con, orders, path=tmp_path / "big.duckdb", algorithm="content", items=items
    ) as big:
        big.con.execute("SET memory_limit = '500MB'; SET temp_directory = ''")
        assert len(big.con.sql("FROM range(30) AS t (u), big.recommend(u)").fetchall()) == 300


@pytest.mark.slow
def test_model_schema_can_be_copied_to_an_old_storage_version(con, tmp_path):
    expected = cfsql.train(con, "reviews", "picks").recommend(2).fetchall()
    copy = tmp_path / "old.duckdb"
    con.execute(
        f"ATTACH '{copy}' (STORAGE_VERSION 'v1.0.0'); COPY FROM DATABASE shop TO old; DETACH old"
    )
    with duckdb.connect(copy) as old:
        assert old.sql("FROM picks.recommend(2)").fetchall() == expected
