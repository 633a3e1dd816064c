-- What the metrics read about the training part's items.

-- name: items
-- item_popularity, with the value of the column $cap_by as `category`. One row for each item.
SELECT
    items.*,
    CASE WHEN $cap_by IS NOT NULL THEN CAST(struct_extract(cfsql_item, coalesce($cap_by, 'item_id')) AS VARCHAR) END AS category
FROM item_popularity AS items
INNER JOIN catalog_items AS cfsql_item ON items.item_id = cfsql_item.item_id

-- name: eligible_items
-- The items that `where` admits, whose IDs cfsql_matching has as text. One row for each.
SELECT trained_items.*
FROM trained_items
SEMI JOIN cfsql_matching AS matching ON CAST(trained_items.item_id AS VARCHAR) = matching.id

-- name: item_vectors
-- Each item as a unit vector over every $stride-th user. One row for each item and such user.
SELECT items.item_id, ratings.user_idx, 1 / sqrt(count(*) OVER (PARTITION BY ratings.item_idx)) AS weight
FROM model.ratings AS ratings
INNER JOIN model.items AS items ON ratings.item_idx = items.item_idx
WHERE ratings.user_idx % $stride = 0

-- name: empty
-- Replaces histories, trained_items and item_vectors if the training part is unknown. No rows.
SELECT test_pairs.*, 0 AS users, true AS seen, false AS rejected, '' AS category, 0 AS user_idx, 0 AS weight
FROM test_pairs
WHERE false
