import sys

import duckdb

import cfsql

ratings, lists, threads = sys.argv[1:]
con = duckdb.connect(config={"threads": threads})
model = cfsql.train(con, ratings, "m", algorithm="als", factors=64, threads=threads)
model.recommend_all(10).to_parquet(lists)
