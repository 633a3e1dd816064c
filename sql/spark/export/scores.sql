-- The scores from which --output-parquet makes lists, where they are computed in SQL.

-- name: all_users
-- One request for each user.
SELECT users.user_idx AS request, users.user_idx
FROM users

-- name: sparse
-- sql/serving/scores/sparse.sql for one feature, in syntax that Spark supports.
-- One row for each request and item with a positive score.
SELECT products.request, products.item_idx, CAST(CAST(sum(products.product) AS FLOAT) AS DOUBLE) AS score
FROM ({{ serving/scores/sparse.sql#products }}) AS products
GROUP BY products.request, products.item_idx
HAVING score > 0

-- name: empty
-- No rows, for an algorithm without a signal.
SELECT 0 AS request, 0 AS item_idx, CAST(0 AS DOUBLE) AS score
WHERE false
