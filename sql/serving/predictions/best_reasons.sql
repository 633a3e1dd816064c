-- The macro model.weigh_reasons. It takes the name of a table of request, user_id, item_id and size,
-- and that of a table of recent items, or NULL. The `size` past ratings or recent items, the user's
-- own or their neighbors', that count most for each request's item. An unknown user has the index -1.
-- One row for each, in each request's order.
WITH cfsql_requests AS MATERIALIZED (
    SELECT pairs.request, pairs.user_id, pairs.size, coalesce(users.user_idx, -1) AS user_idx, items.item_idx
    FROM query_table(pairs_table) AS pairs
    LEFT JOIN model.users AS users ON model.user_key(pairs.user_id) = users.user_id
    INNER JOIN model.items AS items ON model.item_key(pairs.item_id) = items.item_id
    WHERE pairs.size > 0
),

cfsql_stored_history AS ($stored_history),

-- DuckDB 1.4 binds cfsql_full_history even if nothing reads it, and rejects query_table(NULL).
cfsql_no_recent AS (SELECT 0 AS request, model.item_id(NULL) AS item_id, 0 AS position, 1e0 AS weight WHERE false),

cfsql_recent_items AS (FROM query_table(coalesce(recent_table, 'cfsql_no_recent'))),

cfsql_full_history AS ($history),

cfsql_history AS MATERIALIZED (
    FROM query_table(CASE WHEN recent_table IS NULL THEN 'cfsql_stored_history' ELSE 'cfsql_full_history' END)
)

SELECT heaps.request, unnest(generate_series(1, len(heaps.reasons))) AS rank, unnest(heaps.reasons, recursive := true)
FROM (
    SELECT reasons.request, min(
        {
            'minus_weight': -reasons.weight,
            'user_id': coalesce(model.user_key(users.user_id), model.user_key(requests.user_id)),
            'item_id': model.item_key(items.item_id),
            'rating': CASE WHEN $feedback = 'binary' AND ratings.rating IS NOT NULL THEN 1 ELSE ratings.rating END
        },
        requests.size
    ) AS reasons
    FROM ($reasons) AS reasons
    INNER JOIN cfsql_requests AS requests ON reasons.request = requests.request
    LEFT JOIN model.ratings AS ratings ON reasons.user_idx = ratings.user_idx AND reasons.item_idx = ratings.item_idx
    LEFT JOIN model.users AS users ON reasons.user_idx = users.user_idx
    INNER JOIN model.items AS items ON reasons.item_idx = items.item_idx
    WHERE reasons.weight > 0
    GROUP BY reasons.request
) AS heaps
