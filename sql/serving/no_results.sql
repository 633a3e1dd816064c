-- The query of a call that no algorithm implements. No rows.
SELECT
    requests.request, 0 AS idx, 0 AS user_idx, 0 AS item_idx,
    0e0 AS score, 0e0 AS predicted, 0e0 AS weight, 0 AS tier
FROM cfsql_requests AS requests
WHERE false
