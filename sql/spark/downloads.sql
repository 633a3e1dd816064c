-- The parts of the cluster's data that training reads on the driver.

-- name: rating_sample
-- The ratings of a seeded $fraction of the users, with the columns of the view `interactions`.
-- One row for each sampled rating.
SELECT
    users.user_id,
    items.item_id,
    ratings.rating,
    ratings.events,
    ratings.first_at,
    ratings.last_at,
    ratings.seen,
    1e0 AS event_weight,
    0 AS step,
    0 AS position
FROM ratings
INNER JOIN users ON ratings.user_idx = users.user_idx
INNER JOIN items ON ratings.item_idx = items.item_idx
WHERE abs(hash(users.user_idx, $seed) % 1000000000) < $fraction * 1000000000

-- name: excluded_ids
-- One row for each --exclude-item value that occurs in the source.
SELECT interactions.item_id
FROM interactions
WHERE list_contains(model.item_list($excluded), interactions.item_id)
GROUP BY interactions.item_id

-- name: numbered_events
-- Runs on the driver. One row for each event, with its (file, row) position as one number.
SELECT downloaded.* REPLACE (row_number() OVER (ORDER BY downloaded.position ASC) AS position)
FROM downloaded
