"""A real shop's order lines, with postage, returns and repeats."""

import duckdb
import pytest

import cfsql

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def retail(real_data):
    with duckdb.connect() as con:
        con.execute(f"""
            CREATE TABLE orders AS FROM read_csv(
                '{real_data}/online-retail/online-retail.csv.gz', types = {{'StockCode': 'VARCHAR'}}
            )
        """)
        yield con


def test_one_statement_recommends_ten_in_stock_items_of_each_customers_category(retail):
    # The data has no categories or stock, so both are made from the stock code.
    rows = cfsql.execute(
        retail,
        """
        CREATE TABLE products AS
        SELECT DISTINCT
            StockCode AS item_id, hash(StockCode) % 12 AS category,
            StockCode = 'POST' OR hash(StockCode || 's') % 3 > 0 AS in_stock
        FROM orders;
        CREATE TABLE customers AS
        SELECT CustomerID AS user_id, mode(category) AS category
        FROM orders JOIN products ON StockCode = item_id
        WHERE CustomerID IS NOT NULL GROUP BY ALL;
        CREATE MODEL picks OPTIONS (
            algorithm = 'als', exclude_item = ['POST', 'DOT'],
            factors = 8, regularization = 10, iterations = 2
        ) AS FROM orders;

        WITH stock_by_category AS (
            SELECT category, list(item_id) AS among FROM products WHERE in_stock GROUP BY ALL
        ),
        requests AS (FROM customers JOIN stock_by_category USING (category))
        FROM picks.recommend_for('requests')
    """,
    ).materialize()
    list_statistics = rows.query(
        "lists",
        """
        SELECT count(DISTINCT user_id), count(DISTINCT (user_id, item_id)), max(rank)
        FROM lists JOIN customers USING (user_id) JOIN products USING (item_id, category)
        ANTI JOIN picks.ratings USING (user_id, item_id)
        WHERE in_stock AND item_id NOT IN ('POST', 'DOT')
    """,
    )
    customer_count = len(retail.table("customers"))
    assert list_statistics.fetchall() == [(customer_count, 10 * customer_count, 10)]
    assert len(rows) == 10 * customer_count


@pytest.mark.parametrize(("split", "algorithm"), [("2011-06-01", "als"), ("2011-10-01", "popular")])
def test_repeat_recommendations_match_or_beat_the_purchase_frequency_baseline(
    retail, split, algorithm
):
    past_orders = f"FROM orders WHERE InvoiceDate < '{split}'"
    cfsql.train(retail, past_orders, "again", algorithm=algorithm, shortlist=0)
    ((model_hits, baseline_hits),) = retail.sql(f"""
        WITH future AS (
            SELECT CustomerID AS user_id, StockCode AS item_id
            FROM orders WHERE InvoiceDate >= '{split}' AND Quantity > 0
        ),
        frequent AS (
            SELECT CustomerID AS user_id, StockCode AS item_id {past_orders} AND Quantity > 0
            GROUP BY user_id, item_id
            QUALIFY row_number() OVER (
                PARTITION BY user_id ORDER BY count(*) DESC, sum(Quantity) DESC, item_id
            ) <= 10
        ),
        recommended AS (FROM again.recommend_for('future', seen := 'only'))
        SELECT
            (SELECT count(*) FROM recommended SEMI JOIN future USING (user_id, item_id)),
            (SELECT count(*) FROM frequent SEMI JOIN future USING (user_id, item_id))
    """).fetchall()
    assert model_hits >= baseline_hits > 0
