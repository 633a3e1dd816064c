"""A model in a schema of the user's database changes only the objects that belong to it."""

import uuid

import duckdb
import pytest

import cfsql
from cfsql.cli.app import run

pytestmark = pytest.mark.slow

CALLS = [
    "picks.recommend(2, among := (SELECT list(item_id) FROM products), pinned := [9])",
    "picks.recommend_for('reviews', n := 2, seen := 'only')",
    "picks.recommend_given([1, 2])",
    "picks.similar_items(9)",
    "picks.predict_for('reviews')",
    "picks.reasons(2, 5)",
    "picks.recommendations",
    "picks.similarities",
]


def train_model(con, source="reviews", name="picks", **options):
    return cfsql.train(con, source, name, algorithm="popular", threads=1, **options)


def list_object_names(con, schema="picks"):
    query = """
        SELECT table_name FROM information_schema.tables WHERE table_schema = $1
        UNION ALL SELECT function_name FROM duckdb_functions() WHERE schema_name = $1
    """
    return sorted(name for (name,) in con.execute(query, [schema]).fetchall())


def test_stock_client_queries_model_after_database_rename(shop, stock_client, request):
    query = " UNION ALL ".join(
        f"SELECT {n} AS call, string_agg(item_id, ',' ORDER BY item_id) AS items FROM {call}"
        for n, call in enumerate(CALLS)
    )
    arguments = ["--db", str(shop), "--items", "products", "--algorithm", "hybrid"]
    assert run(["train", "reviews", "picks", *arguments]) == 0
    with duckdb.connect(shop) as con:
        expected = sorted(con.sql(query).fetchall())
    assert all(items for _, items in expected)
    assert sorted(stock_client(shop.rename(shop.with_name("last-night.db")), query)) == expected


@pytest.mark.parametrize(
    "restore",
    [
        "USE shop; EXPORT DATABASE '{0}'; USE memory; IMPORT DATABASE '{0}'",
        "COPY FROM DATABASE shop TO memory",
    ],
    ids=["export", "copy"],
)
def test_database_backup_restores_model(shop, tmp_path, restore):
    with duckdb.connect(shop) as con:
        expected = train_model(con).recommend(2).fetchall()
    with duckdb.connect() as con:
        con.execute(f"ATTACH '{shop}'; {restore.format(tmp_path / 'backup')}; DETACH shop")
        assert cfsql.open_model("picks", con).recommend(2).fetchall() == expected


def test_retraining_replaces_model_and_preserves_user_objects(con):
    con.execute("""
        CREATE SCHEMA picks; CREATE TABLE picks.notes AS SELECT 'mine' AS note;
        CREATE MACRO picks.twice(x) AS 2 * x
    """)
    old_tag = train_model(con).manifest.build_tag
    con.execute("CREATE VIEW picks.best AS SELECT item_id FROM picks.recommend(1, n := 1)")
    public_names = [name for name in list_object_names(con) if not name.endswith(old_tag)]
    new_tag = train_model(con, exclude_item=[2]).manifest.build_tag
    assert [name for name in list_object_names(con) if not name.endswith(new_tag)] == public_names
    assert con.sql("FROM picks.best").fetchall() == [(3,)]
    cfsql.execute(con, "DROP MODEL picks")
    assert list_object_names(con) == ["best", "notes", "twice"]


@pytest.mark.parametrize(
    "user_ddl", ["", "CREATE SEQUENCE picks.s", "CREATE TYPE picks.t AS INTEGER"]
)
def test_drop_model_drops_schema_only_if_empty(con, user_ddl):
    train_model(con)
    cfsql.execute(con, f"{user_ddl}; DROP MODEL PICKS")
    assert len(con.sql("FROM duckdb_schemas() WHERE schema_name = 'picks'")) == bool(user_ddl)


@pytest.mark.parametrize(
    "user_ddl", ["TABLE picks.Items AS SELECT 1", "MACRO picks.recommend(x) AS x"]
)
def test_user_object_with_conflicting_name_is_never_replaced(con, user_ddl):
    con.execute(f"CREATE SCHEMA picks; CREATE {user_ddl}")
    before = list_object_names(con)
    with pytest.raises(cfsql.CfsqlError, match="has its own"):
        train_model(con)
    assert list_object_names(con) == before


def test_missing_view_is_reported_as_damage(con):
    train_model(con)
    con.execute("DROP VIEW picks.info")
    with pytest.raises(cfsql.CfsqlError, match="damaged"):
        train_model(con)


@pytest.mark.parametrize("name", ["shop", "SHOP", "main", "temp", "system", "memory"])
def test_ambiguous_name_is_rejected_before_source_is_read(con, name):
    with pytest.raises(cfsql.CfsqlError, match="name"):
        train_model(con, "SELECT error('read')", name)


@pytest.mark.parametrize("name", ["select", 'it\'s "our-Größe" v1.2'])
def test_model_name_may_need_quotes(con, tmp_path, name):
    model = train_model(con, name=name)
    model.save(tmp_path / "copy.duckdb")
    with cfsql.open_model(tmp_path / "copy.duckdb") as copy:
        assert copy.recommend(1).fetchall() == model.recommend(1).fetchall() != []


def test_model_is_created_in_current_database(con, tmp_path):
    con.execute(f"ATTACH '{tmp_path}/mart.duckdb'; CREATE SCHEMA mart.sales; USE mart.sales")
    con.execute("CREATE VIEW recent AS FROM shop.reviews")
    assert len(train_model(con, "recent").recommend(1)) == 7
    query = "SELECT database_name FROM duckdb_schemas() WHERE schema_name = 'picks'"
    assert con.sql(query).fetchall() == [("mart",)]


def test_id_and_attribute_types_are_preserved(con):
    id_offset = 2**100
    users, items = f"{id_offset} + user_id", "md5(item_id::VARCHAR)::UUID"
    catalog = con.sql(f"""
        SELECT
            {items} AS item_id, 1.50::DECIMAL(5, 2) AS price, ['a'] AS tags, {{'cm': 3}} AS size,
            INTERVAL 2 DAY AS delivery, DATE '2024-01-01' AS since, MAP {{'k': 1}} AS extra,
            '{{"a": 1}}'::JSON AS specs, '0101'::BIT AS bits, TIME '09:30' AS opens
        FROM products
    """)
    source = f"SELECT {users} AS user_id, {items} AS item_id, rating FROM reviews"
    model = train_model(con, source, items=catalog)
    ((user, item, *_),) = model.recommend(id_offset + 7, 1).fetchall()
    assert (user, type(item)) == (id_offset + 7, uuid.UUID)
    stored = model.view("items").select(", ".join(catalog.columns))
    assert stored.order("item_id").fetchall() == catalog.order("item_id").fetchall()


def test_enum_ids_are_queried_by_label(con):
    source = (
        "SELECT user_id::VARCHAR::ENUM('8', '7') AS user_id, item_id FROM reviews WHERE user_id > 6"
    )
    assert train_model(con, source).recommend("7").select("user_id, item_id").fetchall() == [
        ("7", 8)
    ]


def test_nested_schema_of_the_same_name_is_not_the_model(con):
    con.execute("""
        ATTACH ':memory:' AS mart; USE mart; CREATE VIEW reviews AS FROM shop.reviews;
        CREATE SCHEMA finance; CREATE SCHEMA finance.picks; CREATE SEQUENCE finance.picks.ids;
        CREATE VIEW finance.picks.info AS SELECT 1; CREATE MACRO finance.picks.predict() AS 2;
        CREATE TABLE finance.picks.cfsql_manifest_00000000 AS SELECT 3
    """)
    for _ in range(2):
        assert len(train_model(con).recommend(1)) == 7
    cfsql.execute(con, "DROP MODEL picks")
    assert len(con.sql("FROM duckdb_schemas() WHERE schema_name = 'picks'")) == 1
    query = "SELECT *, finance.picks.predict() FROM finance.picks.info"
    assert con.sql(query).fetchall() == [(1, 2)]
