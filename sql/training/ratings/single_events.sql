-- A model's events, where each pair is one event with no type and no step, and so is not stored
-- a second time. One row for each.
SELECT
    users.user_id,
    items.item_id,
    ratings.rating,
    ratings.first_at AS timestamp,
    CAST(NULL AS VARCHAR) AS event,
    CAST(NULL AS BIGINT) AS step,
    CAST(0 AS BIGINT) AS position
FROM model.ratings AS ratings
INNER JOIN model.users AS users ON ratings.user_idx = users.user_idx
INNER JOIN model.items AS items ON ratings.item_idx = items.item_idx
