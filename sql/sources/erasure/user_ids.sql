-- The user IDs that an erasure compares, in a column user_id.

-- name: requested
-- The distinct IDs passed to forget, parsed from $json.
SELECT DISTINCT ids.user_id
FROM unnest(from_json($json, '["VARCHAR"]')) AS ids (user_id)

-- name: in_model
-- Every ID in a model's events or users table, with duplicates.
SELECT model_events.user_id FROM model_events
UNION ALL
SELECT users.user_id FROM model.users AS users
