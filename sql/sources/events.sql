-- Staged events, as training and the store read them. One row for each event.

-- name: empty
-- The columns, with no rows: the existing events of a new model or store.
SELECT
    NULL AS user_id,
    NULL AS item_id,
    CAST(NULL AS DOUBLE) AS rating,
    CAST(NULL AS TIMESTAMP) AS timestamp,
    CAST(NULL AS VARCHAR) AS event,
    CAST(NULL AS BIGINT) AS step,
    CAST(NULL AS BIGINT) AS position
WHERE false

-- name: usable
-- The usable rows of one parsed table. $start and $stop may select some batches of a store's part.
SELECT
    common_user_id AS user_id,
    common_item_id AS item_id,
    rating,
    timestamp,
    event,
    step,
    CAST($offset AS BIGINT) + position AS position,
    $batch AS batch
FROM parsed
WHERE ($all_usable OR usable) AND ($start IS NULL OR (position >= $start AND position < $stop))

-- name: remaining
-- The source's events without the duplicate and erased ones.
SELECT source_events.* EXCLUDE (batch)
FROM source_events
ANTI JOIN dropped ON source_events.position = dropped.position
ORDER BY source_events.position ASC
