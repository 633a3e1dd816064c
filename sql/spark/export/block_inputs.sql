-- The inputs of block_lists.sql, which Spark partitions by user.

-- name: candidates
-- One row for each score, and one for each user with item_idx = -1. The latter's value is an upper
-- bound on the number of items that are hidden from the user.
SELECT users.user_idx, -1 AS item_idx, CAST(users.ratings + $max_rejected_count AS DOUBLE) AS value
FROM users
WHERE users.is_public
UNION ALL
SELECT scores.request AS user_idx, scores.item_idx, scores.score AS value FROM scores

-- name: hidden
-- One row for each item that a user has seen, disliked or returned.
SELECT ratings.user_idx, ratings.item_idx FROM ratings WHERE ratings.seen
UNION ALL
SELECT rejected.user_idx, rejected.item_idx FROM rejected
