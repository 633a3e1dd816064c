-- Adds the publication times of --item-time-col to a model.

-- name: item_times
-- One row for each item of the model that has a publication time.
SELECT items.item_idx, listed_times.published_at
FROM listed_times
INNER JOIN items ON listed_times.item_id = items.item_id

-- name: add_popularity
-- A new item has had no time to become popular, so it gets its expected share of all popularity
-- (see sql/algorithms/trend/freshness.sql).
UPDATE model.items AS items
SET popularity = CAST(
    items.popularity + freshness.launch_share * (SELECT round(sum(others.popularity), 6) FROM model.items AS others) AS FLOAT
)
FROM $freshness AS freshness
WHERE items.item_idx = freshness.item_idx
