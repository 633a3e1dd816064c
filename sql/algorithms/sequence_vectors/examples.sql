-- The training data of the sequence vectors. Positions are those of sql/algorithms/factors/positions.sql.

-- name: items
-- One row for each rated item, in order of position.
SELECT items.item_idx, items.ratings
FROM items
INNER JOIN item_positions ON items.item_idx = item_positions.idx
WHERE items.ratings > 0
ORDER BY item_positions.position ASC

-- name: all_events
-- One row for each event of a user's last 200 steps, so that no user dominates. Each is a target.
SELECT events.*, true AS is_target FROM $events AS events WHERE events.steps_back < 200

-- name: changed_events
-- One row for each event of the last 50 steps of an update's users. The targets are those of the
-- update's items in the last 25 steps, most of which are its new events.
SELECT events.*, events.steps_back < 25 AND item_changes.changed AS is_target
FROM $events AS events
INNER JOIN user_changes ON events.user_idx = user_changes.idx
INNER JOIN item_changes ON events.item_idx = item_changes.idx
WHERE user_changes.changed AND events.steps_back < 50

-- name: sample
-- One row for each of at most $max_events events, of users in random order, each user's earliest first.
SELECT
    user_positions.position AS user_position,
    CAST(item_positions.position - 1 AS INTEGER) AS item_row,
    events.weight,
    events.steps_back,
    events.is_target
FROM flagged_events AS events
INNER JOIN user_positions ON events.user_idx = user_positions.idx
INNER JOIN item_positions ON events.item_idx = item_positions.idx
ORDER BY
    hash(user_position) ASC, events.steps_back DESC,
    hash(user_position, item_row) ASC, events.weight ASC
LIMIT $max_events
