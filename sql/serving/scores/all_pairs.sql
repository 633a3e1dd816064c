-- The pairs of request and item that a dense score covers.

-- name: pairs
-- One row for each request and item, with a column for each dense feature and for the prior.
SELECT
    requests.request, requests.size, requests.must_be_seen, contexts.context, contexts.history_size,
    list_position(requests.pinned, model.item_key(items.item_id)) AS pin, items.*, $feature_columns
FROM cfsql_requests AS requests
LEFT JOIN ($contexts) AS contexts ON requests.request = contexts.request
LEFT JOIN ($vectors) AS vectors ON requests.request = vectors.request
CROSS JOIN cfsql_items AS items

-- name: no_rows
-- Replaces the contexts, the vectors or the sums of a score that has none. No rows.
SELECT NULL AS request, 0 AS item_idx, 0 AS context, 0 AS history_size
WHERE false
