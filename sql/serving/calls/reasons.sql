-- The calls that explain a recommendation.

-- name: reasons
-- The reasons for one pair. One row for each.
WITH cfsql_request AS NOT MATERIALIZED (
    SELECT 0 AS request, arguments.*
    FROM (
        SELECT model.user_id(user), model.item_id(item), model.list_size(n), model.item_list(model.checked_list('recent', recent))
    ) AS arguments (user_id, item_id, size, recent)
),

cfsql_recent AS ($recent)

SELECT model.user_out(best.user_id) AS user_id, model.item_out(best.item_id) AS item_id, best.rating, -best.minus_weight AS weight
FROM model.weigh_reasons('cfsql_request', 'cfsql_recent') AS best

-- name: reasons_for
-- The reasons for each pair of the caller's table. One row for each.
WITH cfsql_pairs AS MATERIALIZED (
    SELECT pairs.*, arguments.cfsql_size AS size
    FROM (SELECT model.list_size(n) AS cfsql_size) AS arguments
    CROSS JOIN ({{ serving/predictions/pairs.sql#distinct }}) AS pairs
)

SELECT
    model.user_out(pairs.user_id) AS user_id,
    model.item_out(pairs.item_id) AS item_id,
    model.user_out(best.user_id) AS reason_user_id,
    model.item_out(best.item_id) AS reason_item_id,
    best.rating,
    -best.minus_weight AS weight
FROM cfsql_pairs AS pairs
INNER JOIN model.weigh_reasons('cfsql_pairs', NULL) AS best ON pairs.request = best.request
ORDER BY pairs.request ASC, best.rank ASC
