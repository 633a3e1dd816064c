-- Lookups of the IDs that Python passes to a call.

-- name: unknown
-- The elements of $ids that the model does not know. One row for each.
SELECT DISTINCT requests.id
FROM unnest($ids) AS requests (id)
ANTI JOIN entities ON $to_id(requests.id) = entities.id
ORDER BY requests.id ASC

-- name: uncastable
-- The user ids of a caller's table that become NULL as the model's id type, and so would be one user.
-- One row for each of the first two.
SELECT DISTINCT CAST(input_users.user_id AS VARCHAR) AS user_id
FROM cfsql_input_users AS input_users
WHERE model.user_id(input_users.user_id) IS NULL
ORDER BY 1 ASC NULLS LAST
LIMIT 2

-- name: pair
-- A user and an item, as ids of the model's types. One row.
SELECT
    model.user_id($user) AS user_id,
    model.item_id($item) AS item_id
