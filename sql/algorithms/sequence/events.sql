-- Each user's events, counted back from their latest step. Events at one time and step are a basket.
-- One row for each event with a positive weight, unless its item was later returned or disliked.
SELECT
    users.user_idx,
    items.item_idx,
    CAST(sqrt(least(model.weight(events.rating), 1)) AS FLOAT) AS weight,
    CAST(dense_rank() OVER (
        PARTITION BY users.user_idx ORDER BY events.last_at DESC NULLS LAST, events.step DESC NULLS LAST
    ) - 1 AS INTEGER) AS steps_back
FROM included_interactions AS events
INNER JOIN users ON events.user_id = users.user_id
INNER JOIN items ON events.item_id = items.item_id
INNER JOIN ratings ON users.user_idx = ratings.user_idx AND items.item_idx = ratings.item_idx
WHERE $has_order AND ratings.weight > 0 AND events.events > 0 AND model.weight(events.rating) > 0
