-- The pairs of user and item that `predict`, `predict_for` and `reasons_for` are called with.

-- name: one
-- The arguments `user` and `item`. One row.
SELECT 0 AS request, arguments.cfsql_user AS user_id, arguments.cfsql_item AS item_id
FROM (SELECT user AS cfsql_user, item AS cfsql_item) AS arguments

-- name: distinct
-- The caller's table of pairs, as the model's ids. One row for each distinct pair, in id order.
SELECT row_number() OVER (ORDER BY pairs.user_id ASC, pairs.item_id ASC) AS request, pairs.*
FROM (
    SELECT DISTINCT
        model.user_key(model.user_id(input_rows.user_id)) AS user_id,
        model.item_key(model.item_id(input_rows.item_id)) AS item_id
    FROM query_table(pairs_table) AS input_rows
) AS pairs

-- name: indexed
-- Each pair's indexes, where the model knows them, and its baseline rating.
--   baseline(u, i) = mean + bias(u) + bias(i), where an unknown user or item has no bias
-- One row for each pair.
SELECT
    pairs.request,
    users.user_idx,
    items.item_idx,
    $mean_rating + coalesce(users.bias, 0) + coalesce(items.bias, 0) AS baseline
FROM cfsql_pairs AS pairs
LEFT JOIN model.users AS users ON model.user_key(model.user_id(pairs.user_id)) = users.user_id
LEFT JOIN model.items AS items ON model.item_key(model.item_id(pairs.item_id)) = items.item_id

-- name: known
-- The algorithm's requests. One row for each whose user and item are known.
SELECT indexed.request, indexed.user_idx, indexed.item_idx
FROM cfsql_indexed AS indexed
WHERE indexed.user_idx IS NOT NULL AND indexed.item_idx IS NOT NULL
