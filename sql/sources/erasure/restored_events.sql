-- The events of known batches that a revoked erasure excluded: those of its users that
-- existing_events lacks, copy for copy. Equal events with a time or an order count once across batches.
-- One row for each event.
WITH revoked_users AS (
    SELECT matches.user_id FROM matches WHERE matches.erased_at IS NULL
),

copies AS (
    SELECT
        known_events.*,
        row_number() OVER (
            PARTITION BY
                known_events.user_id, known_events.item_id, known_events.timestamp, known_events.step,
                if(known_events.timestamp IS NULL AND known_events.step IS NULL, 0, known_events.batch)
            ORDER BY known_events.position ASC
        ) AS copy
    FROM known_events
    SEMI JOIN revoked_users ON known_events.user_id = revoked_users.user_id
),

existing_copies AS (
    SELECT
        existing_events.user_id,
        existing_events.item_id,
        date_trunc('millisecond', existing_events.timestamp) AS timestamp,
        existing_events.step,
        count(*) AS copy_count
    FROM existing_events
    SEMI JOIN revoked_users ON existing_events.user_id = revoked_users.user_id
    GROUP BY ALL
)

SELECT copies.* EXCLUDE (copy)
FROM copies
LEFT JOIN existing_copies
    ON copies.user_id = existing_copies.user_id
    AND copies.item_id = existing_copies.item_id
    AND date_trunc('millisecond', copies.timestamp) IS NOT DISTINCT FROM existing_copies.timestamp
    AND copies.step IS NOT DISTINCT FROM existing_copies.step
WHERE copies.copy > coalesce(existing_copies.copy_count, 0)
QUALIFY copies.position = min(copies.position) OVER (
    PARTITION BY copies.user_id, copies.item_id, copies.timestamp, copies.step, copies.copy
)
