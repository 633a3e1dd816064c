-- The public views that expose a model's tables.

-- name: info
-- The model's metadata and data statistics. One row for each key.
SELECT info.key, info.value FROM model.info AS info

-- name: users
-- Every user that the model knows, with the columns of --users.
SELECT
    users.user_id,
    attributes.* EXCLUDE (user_idx, user_id),
    users.ratings AS rating_count
FROM model.users AS users
LEFT JOIN model.user_attributes AS attributes ON users.user_idx = attributes.user_idx
WHERE users.is_public

-- name: items
-- Every item that the model can recommend, with the columns of --items.
SELECT
    items.item_id,
    attributes.* EXCLUDE (item_idx, item_id),
    items.ratings AS rating_count,
    items.popularity
FROM model.items AS items
LEFT JOIN model.item_attributes AS attributes ON items.item_idx = attributes.item_idx

-- name: ratings
-- The ratings that the model learned from. One row for each pair of user and item.
SELECT
    users.user_id,
    items.item_id,
    CASE WHEN $feedback = 'binary' THEN 1 ELSE ratings.rating END AS rating,
    ratings.events,
    ratings.first_at,
    ratings.last_at
FROM model.ratings AS ratings
INNER JOIN model.users AS users ON ratings.user_idx = users.user_idx
INNER JOIN model.items AS items ON ratings.item_idx = items.item_idx
