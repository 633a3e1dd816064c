-- What baseline_lists.sql reads from a model of the training part.

-- name: histories
-- The training pairs of `test_users`, including rejected items. One row for each pair.
WITH pairs AS (
    SELECT ratings.* EXCLUDE (weight), false AS rejected FROM model.ratings AS ratings
    UNION ALL BY NAME
    SELECT rejected.*, false AS seen, true AS rejected FROM model.rejected AS rejected
)

SELECT users.user_id, items.item_id, pairs.* EXCLUDE (user_idx, item_idx)
FROM pairs
INNER JOIN model.users AS users ON pairs.user_idx = users.user_idx
INNER JOIN model.items AS items ON pairs.item_idx = items.item_idx
SEMI JOIN test_users ON users.user_id = test_users.user_id

-- name: item_popularity
-- Each item's user count, and that count with each user decayed by $half_life, if it is set. The
-- sum is rounded to a FLOAT because threads add in any order. One row for each item of the catalog.
WITH recent AS (
    SELECT ratings.item_idx, CAST(sum(model.decay(ratings.last_at, $half_life)) AS FLOAT) AS users
    FROM model.ratings AS ratings
    GROUP BY ratings.item_idx
)

SELECT items.item_id, items.ratings AS users, coalesce(recent.users, 0) AS recent_users, items.bias
FROM model.items AS items
LEFT JOIN recent ON items.item_idx = recent.item_idx
