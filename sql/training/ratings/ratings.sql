-- The table that every algorithm learns from. Sorted, so that one user's rows are contiguous.
-- A column that is known to be constant stays out of the sort, which takes most of the time.
-- One row for each pair of user and item.
WITH sorted AS (
    SELECT user_index.idx AS user_idx, item_index.idx AS item_idx, pairs.*
    FROM pairs
    INNER JOIN user_index ON pairs.user_id = user_index.id
    INNER JOIN item_index ON pairs.item_id = item_index.id
    ORDER BY user_index.idx ASC, item_index.idx ASC
),

filled AS (
    SELECT
        sorted.user_idx,
        sorted.item_idx,
        CASE WHEN $lowest_rating = $highest_rating THEN $lowest_rating ELSE sorted.rating END AS rating,
        CASE WHEN $single_events THEN 1 ELSE sorted.events END AS events,
        CASE WHEN $data_from IS NOT NULL THEN sorted.first_at END AS first_at,
        CASE WHEN $data_through IS NOT NULL THEN sorted.last_at END AS last_at,
        CASE WHEN $single_events THEN true ELSE sorted.seen END AS seen
    FROM sorted
)

SELECT
    filled.user_idx,
    filled.item_idx,
    filled.rating,
    CAST(model.weight(filled.rating) * model.decay(filled.last_at, $half_life) AS FLOAT) AS weight,
    filled.events,
    filled.first_at,
    filled.last_at,
    filled.seen
FROM filled
