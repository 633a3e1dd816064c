-- The data of the trial model, whose IDs are the positions of sql/algorithms/factors/positions.sql.

-- name: sample
-- One row for each interaction of a $fraction of the users. Validation users have the lowest `draw`.
SELECT
    CAST(user_positions.position - 1 AS INTEGER) AS user_id,
    CAST(item_positions.position - 1 AS INTEGER) AS item_id,
    interactions.* EXCLUDE (user_id, item_id),
    hash(xor(hash(user_positions.position), hash($seed))) % 1000000 / 1e6 / $fraction AS draw
FROM included_interactions AS interactions
INNER JOIN users ON interactions.user_id = users.user_id
INNER JOIN user_positions ON users.user_idx = user_positions.idx
INNER JOIN items ON interactions.item_id = items.item_id
INNER JOIN item_positions ON items.item_idx = item_positions.idx
WHERE draw < 1

-- name: hidden_items
-- One row for each of a $fraction of the items that have an interaction before the holdout.
SELECT DISTINCT folds.item_id
FROM folds
WHERE folds.fold = 0 AND hash(xor(hash(folds.item_id), hash($seed + 2))) % 1000000 / 1e6 < $fraction

-- name: training
-- One row for each interaction of the training part, without those of the users who simulate
-- anonymous visitors, and without those of the hidden items.
SELECT folds.*
FROM folds
WHERE folds.fold = 0 AND folds.draw >= $visitor_fraction AND folds.item_id NOT IN (FROM hidden_items)

-- name: held_out
-- One row for each held-out interaction, and for each one of the users who simulate anonymous
-- visitors: those whose `draw` is below $visitor_fraction. Unless $is_ordered, their order is random.
SELECT folds.* REPLACE (
    if($is_ordered, folds.step, CAST(hash(xor(hash(folds.user_id, folds.item_id), hash($seed + 1))) >> 2 AS BIGINT)) AS step
)
FROM folds
WHERE folds.fold = 1 OR (folds.fold = 0 AND folds.draw < $visitor_fraction)

-- name: profiles
-- The profiles in `source`, with the trial's indexes. One row for each item and term.
SELECT source.* REPLACE (CAST(item_positions.position - 1 AS INTEGER) AS idx)
FROM source
INNER JOIN item_positions ON source.idx = item_positions.idx

-- name: item_times
-- The publication times in `source`, with the trial's indexes. One row for each item that has one.
SELECT source.* REPLACE (CAST(item_positions.position - 1 AS INTEGER) AS item_idx)
FROM source
INNER JOIN item_positions ON source.item_idx = item_positions.idx
