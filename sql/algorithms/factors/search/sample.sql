-- The sample of users on which options are searched.

-- name: users
-- One row for each of a seeded $fraction of the users. `sample_idx` renumbers them, so that a trial has
-- no vectors for the others. `random_key` is a square modulo a prime, scaled to between 0 and 1.
WITH seeded AS (
    SELECT *, (position * 1103515245 + $seed * 69621 + 12345) % 2147483647 AS seed
    FROM user_positions
)

SELECT
    seeded.idx,
    seeded.position,
    seeded.seed * seeded.seed % 2147483647 / 2147483647 AS random_key,
    CAST(row_number() OVER (ORDER BY seeded.idx ASC) - 1 AS INTEGER) AS sample_idx
FROM seeded
WHERE random_key < $fraction

-- name: ratings
-- One row for each of their ratings.
SELECT
    ratings.* REPLACE (users.sample_idx AS user_idx),
    users.position AS user_position,
    items.position AS item_position,
    users.random_key AS user_random_key
FROM ratings
INNER JOIN sampled_users AS users ON ratings.user_idx = users.idx
INNER JOIN item_positions AS items ON ratings.item_idx = items.idx
