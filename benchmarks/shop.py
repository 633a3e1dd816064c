"""Business rules, audiences and the guard, on Online Retail.

The model learns from the first four fifths of the rows, and is evaluated on the next tenth. An item's
family is the first word of its title, and its boost is from 0.5 to 1.5 by the rank of its price.
Half the items are in stock. Mid-selling items rank from a twentieth to a third of the way down.
CFSQL_NIGHTS guarded runs (30) end on each of the log's last days of trading. Three bad extracts follow.
"""

import os
import time
from collections.abc import Iterator
from typing import Any

import duckdb

import cfsql
from benchmarks.harness import THREADS, get_data_path, measure_median

TABLES = """
    CREATE TABLE orders AS
    SELECT CAST(CustomerID AS BIGINT) AS user_id, StockCode AS item_id, Quantity AS quantity, InvoiceDate AS timestamp
    FROM lines WHERE CustomerID IS NOT NULL;
    CREATE TABLE products AS
    SELECT StockCode AS item_id, mode(trim(Description)) AS title, split_part(title, ' ', 1) AS family, median(UnitPrice) AS price
    FROM lines WHERE CustomerID IS NOT NULL GROUP BY StockCode;
    CREATE TABLE margins AS SELECT item_id, 0.5 + percent_rank() OVER (ORDER BY price) AS boost FROM products;
    CREATE TABLE cuts AS SELECT quantile_disc(timestamp, 0.8) AS first, quantile_disc(timestamp, 0.9) AS last FROM orders;
    CREATE TABLE past AS SELECT orders.* FROM orders, cuts WHERE timestamp <= first;
    CREATE TABLE future AS SELECT orders.* FROM orders, cuts WHERE timestamp > first AND timestamp <= last;
    CREATE TABLE catalog AS SELECT * EXCLUDE (price) FROM products SEMI JOIN past USING (item_id)
"""
STOCK = "among := (SELECT list(item_id) FROM products WHERE hash(item_id) % 2 = 0)"
RULES = {
    "no_rules": "",
    "stock": f", {STOCK}",
    "stock_cap_boost": f", {STOCK}, cap_by := 'family', cap := 2, boost := 'margins'",
    "diversity": ", diversity := 0.7",
}

BAD_EXTRACTS = {
    "truncated": "FROM orders LIMIT 200",
    "stale": "FROM orders WHERE timestamp < (SELECT max(timestamp) - INTERVAL 3 DAY FROM orders)",
    "shuffled": "SELECT * FROM (SELECT * EXCLUDE (item_id) FROM orders) POSITIONAL JOIN (SELECT item_id FROM orders ORDER BY hash(rowid))",
}


def run() -> Iterator[dict[str, Any]]:
    path = get_data_path("online-retail/online-retail.csv.gz")
    with duckdb.connect(config={"threads": THREADS}) as con:
        con.read_csv(str(path), dtype={"StockCode": "VARCHAR"}).create("lines")
        con.execute(TABLES)
        described = cfsql.train(con, "past", "described", items="catalog", threads=THREADS)
        bare = cfsql.train(con, "past", "bare", threads=THREADS)
        yield _measure_rule_cost(described, "cap 2", cap_by="family", cap=2)
        yield _measure_rule_cost(bare, "diversity 0.7, no attributes", diversity=0.7)
        yield from _measure_rule_speed(con)
        yield _evaluate_audience(bare)
        yield from _run_daily_trainings(con, int(os.environ.get("CFSQL_NIGHTS", 30)))
        yield from _train_on_bad_extracts(con)


def _measure_rule_cost(model: Any, label: str, **rules: Any) -> dict[str, Any]:
    rows = cfsql.evaluate(model, "future", **rules).summary.to_dicts()[:2]
    row = {"rule": label, "ndcg": rows[0]["known_user_ndcg"], "without": rows[1]["known_user_ndcg"]}
    for name, arguments in (("families_without", {}), ("families", rules)):
        lists = model.recommend_all(**arguments).join(model.con.table("products"), "item_id")
        sizes = lists.aggregate("count(DISTINCT family) AS families, count(*) AS size", "user_id")
        ((row[name], row["shortest"]),) = sizes.aggregate("avg(families), min(size)").fetchall()
    return row


def _measure_rule_speed(con: Any) -> Iterator[dict[str, Any]]:
    row = {}
    for name, rules in RULES.items():
        query = f"FROM described.recommend_for('described.users'{rules})"
        row[f"{name}_s"] = measure_median(lambda q=query: con.sql(q).to_arrow_table(), 5)[0]
    yield row


def _evaluate_audience(model: Any) -> dict[str, Any]:
    """Return the fraction of each item's 100 users who then buy it for the first time."""
    con = model.con
    ranked = con.sql(
        "SELECT item_id FROM bare.items ORDER BY rating_count DESC, item_id"
    ).fetchall()
    con.execute("CREATE TABLE chosen (item_id VARCHAR, user_id BIGINT)")
    for (item,) in ranked[len(ranked) // 20 : len(ranked) // 3 : 2]:
        con.execute("INSERT INTO chosen SELECT $1, user_id FROM bare.audience($1)", [item])
    conversion_sql = "SELECT avg(CAST((user_id, item_id) IN (SELECT (user_id, item_id) FROM future WHERE quantity > 0) AS INT)) FROM ({})"
    row = {"audience": con.sql(conversion_sql.format("FROM chosen")).fetchall()[0][0]}
    for days in (30, 60, 90):
        top_buyers_sql = f"""
            FROM (SELECT DISTINCT item_id FROM chosen)
            CROSS JOIN (SELECT user_id, count(*) AS lines FROM past, cuts WHERE timestamp > first - INTERVAL {days} DAY GROUP BY user_id)
            ANTI JOIN past USING (user_id, item_id)
            QUALIFY row_number() OVER (PARTITION BY item_id ORDER BY lines DESC, user_id) <= 100"""
        row[f"heaviest_of_{days}_days"] = con.sql(conversion_sql.format(top_buyers_sql)).fetchall()[
            0
        ][0]
    return row


def _run_daily_trainings(con: Any, day_count: int) -> Iterator[dict[str, Any]]:
    days = con.sql("SELECT DISTINCT CAST(timestamp AS DATE) FROM orders ORDER BY ALL").fetchall()
    for (day,) in days[len(days) - day_count :]:
        start, source = time.perf_counter(), f"FROM orders WHERE CAST(timestamp AS DATE) <= '{day}'"
        manifest = cfsql.train(con, source, "nightly", guard=True, threads=THREADS).manifest
        chosen = {name: manifest.options[name] for name in ("factors", "damping", "recency")}
        seconds = time.perf_counter() - start
        yield {"day": day, "seconds": seconds, "ndcg": manifest.guard_score, **chosen}


def _train_on_bad_extracts(con: Any) -> Iterator[dict[str, Any]]:
    for name, source in BAD_EXTRACTS.items():
        try:
            cfsql.train(con, source, "nightly", guard=True, threads=THREADS)
            yield {"extract": name, "guard": "passed"}
        except cfsql.GuardError as error:
            yield {"extract": name, "guard": str(error).splitlines()[0]}
