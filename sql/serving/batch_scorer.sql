-- The inputs of the batch scorer.

-- name: items
-- The items in id order, by which ties break. One row for each.
SELECT items.item_idx, items.popularity FROM model.items AS items ORDER BY model.item_key(items.item_id) ASC

-- name: seen
-- One row for each request and item that its list omits by default. Requests count from 0 here.
SELECT CAST(history.request - 1 AS INTEGER), history.item_idx FROM cfsql_history AS history WHERE history.seen
