-- The types of a log's events, such as view and purchase.
-- name: occurring
-- Each event type that occurs: its name in lower case, its raw name in the source, and its number
-- of events. The raw name retains the word boundaries of a name such as TicketPurchase. One row.
WITH types AS (
    SELECT
        lower(events.event) AS name,
        min(events.event) AS raw_name,
        count(*) AS event_count,
        min(events.rating) AS min_value
    FROM events
    WHERE events.event IS NOT NULL
    GROUP BY lower(events.event)
)

SELECT
    list(types.name) AS names,
    list(types.raw_name) AS raw_names,
    list(types.event_count) AS counts,
    min(types.min_value) < 0 AS has_negative_value
FROM types

-- name: table
-- How each event type counts. `undone_action` is the same for a removal and for the types that it
-- undoes, and is NULL for all others. One row for each type.
SELECT
    unnest($names) AS name,
    CAST(unnest($weights) AS DOUBLE) AS weight,
    unnest($is_seen) AS is_seen,
    unnest($is_removal) AS is_removal,
    CAST(unnest($undone_actions) AS VARCHAR) AS undone_action
