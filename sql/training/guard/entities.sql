-- A model's users and items, and statistics of the users.
-- name: users
-- A model's users, with ids as text, since their type may differ between models. An exclusive item
-- is in the model only because of this user. One row for each user who has ratings.
SELECT
    CAST(users.user_id AS VARCHAR) AS id,
    min(ratings.first_at) AS first_at,
    max(ratings.last_at) AS last_at,
    count(*) AS pair_count,
    CAST(sum(ratings.events) AS BIGINT) AS event_count,
    count(*) FILTER (items.ratings = 1 AND listed.item_idx IS NULL) AS exclusive_item_count
FROM model.ratings AS ratings
INNER JOIN model.users AS users ON ratings.user_idx = users.user_idx
INNER JOIN model.items AS items ON ratings.item_idx = items.item_idx
LEFT JOIN model.item_attributes AS listed ON ratings.item_idx = listed.item_idx
GROUP BY users.user_id

-- name: items
-- A model's items, with ids as text. One row for each item that has ratings.
SELECT
    CAST(items.item_id AS VARCHAR) AS id,
    min(ratings.first_at) AS first_at,
    max(ratings.last_at) AS last_at,
    count(*) AS pair_count
FROM model.ratings AS ratings
INNER JOIN model.items AS items ON ratings.item_idx = items.item_idx
GROUP BY items.item_id

-- name: sizes
-- The event count of `users`, and the $limit largest counts per user, in descending order. One row.
SELECT
    sum(users.event_count) AS event_count,
    max(users.pair_count, $limit) AS top_pair_counts,
    max(users.event_count, $limit) AS top_event_counts,
    max(users.exclusive_item_count, $limit) AS top_item_counts
FROM users

-- name: later_users
-- How many of the old model's users have an event after the new model's $data_through. One row.
SELECT
    count(users.last_at) AS user_count,
    count(*) FILTER (users.last_at > CAST($data_through AS TIMESTAMP)) AS later_user_count
FROM old_users AS users
