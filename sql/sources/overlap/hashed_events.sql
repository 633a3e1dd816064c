-- The source's events and, as batch 0, the existing ones of the same period (see bounds.sql). The hash
-- is of a normalized form that every file format can represent: the value in single precision, the
-- time in milliseconds, and the event type in lower case. The type is ignored up to $untyped_through.
-- One row for each event.
WITH events AS (
    SELECT existing_events.*, 0 AS batch
    FROM existing_events
    WHERE
        existing_events.timestamp
        BETWEEN CAST($earliest AS TIMESTAMP) - INTERVAL 1 MILLISECOND
        AND CAST($latest AS TIMESTAMP) + INTERVAL 1 MILLISECOND
        OR ($has_untimed AND existing_events.timestamp IS NULL)
    UNION ALL BY NAME
    FROM source_events
)

SELECT
    events.batch,
    events.position,
    events.timestamp,
    events.step,
    hash(
        events.user_id, events.item_id, try_cast(events.rating AS FLOAT),
        date_trunc('millisecond', events.timestamp), events.step,
        CASE
            WHEN coalesce(events.timestamp, TIMESTAMP '0001-01-01') <= CAST($untyped_through AS TIMESTAMP)
                THEN NULL
            ELSE lower(events.event)
        END
    ) AS event_hash
FROM events
