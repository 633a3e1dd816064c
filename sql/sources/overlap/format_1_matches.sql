-- A format 1 model stored a total for each pair, and the times of its first and last purchase. An event
-- between those, or a return from before the model's end, is assumed to be part of that total.
-- One row for each such event that has no match yet.
WITH totals AS (
    SELECT
        existing_events.user_id,
        existing_events.item_id,
        min(existing_events.timestamp) AS first_at,
        max(existing_events.timestamp) AS last_at
    FROM existing_events
    WHERE existing_events.timestamp <= CAST($totals_through AS TIMESTAMP)
    GROUP BY existing_events.user_id, existing_events.item_id
)

SELECT source_events.batch, source_events.position, true AS is_existing
FROM source_events
INNER JOIN totals ON source_events.user_id = totals.user_id AND source_events.item_id = totals.item_id
ANTI JOIN matches ON source_events.position = matches.position
WHERE
    source_events.timestamp BETWEEN totals.first_at AND totals.last_at
    OR (source_events.rating <= 0 AND source_events.timestamp <= CAST($totals_through AS TIMESTAMP))
