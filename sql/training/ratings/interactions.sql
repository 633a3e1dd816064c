-- Interactions: weighted events, with the columns that a merged pair of user and item also has.
-- name: untyped
-- For a log without event types. One row for each event.
SELECT
    events.user_id,
    events.item_id,
    events.rating,
    CAST($explicit OR events.rating > 0 AS INTEGER) AS events,  -- a return is no purchase
    events.timestamp AS first_at,
    events.timestamp AS last_at,
    true AS seen,
    1e0 AS event_weight,
    events.step,
    events.position
FROM events

-- name: typed
-- For a log with event types. A count is multiplied by its type's weight, and a return is negative
-- whether its type's weight is, or its quantity, or both. An explicit rating is unchanged.
-- One row for each event that has a weight, or that makes its item seen.
WITH weighted AS (
    SELECT
        net_events.*,
        coalesce(types.weight, 1e0) AS type_weight,
        coalesce(types.is_seen, true) AS seen
    FROM net_events
    LEFT JOIN event_types AS types ON lower(net_events.event) = types.name
)

SELECT
    weighted.user_id,
    weighted.item_id,
    CASE
        WHEN $explicit THEN weighted.rating
        WHEN weighted.type_weight <= 0 THEN weighted.type_weight * abs(weighted.rating)
        ELSE weighted.type_weight * weighted.rating
    END AS rating,
    CAST($explicit OR (weighted.rating > 0 AND weighted.type_weight > 0) AS INTEGER) AS events,
    weighted.timestamp AS first_at,
    weighted.timestamp AS last_at,
    weighted.seen,
    -- A negative quantity undoes events of its own type.
    CASE WHEN weighted.rating < 0 THEN -abs(weighted.type_weight) ELSE weighted.type_weight END
        AS event_weight,
    weighted.step,
    weighted.position
FROM weighted
WHERE weighted.type_weight <> 0 OR weighted.seen
