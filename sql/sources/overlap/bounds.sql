-- The period and the precision of the comparison of a source's events with the existing ones, which
-- are batch 0. Existing events up to untyped_through may lack an event type. One row.
SELECT
    min(events.timestamp) FILTER (events.batch > 0) AS earliest,
    max(events.timestamp) FILTER (events.batch > 0) AS latest,
    bool_or(events.timestamp IS NULL) FILTER (events.batch > 0) AS has_untimed,
    max(coalesce(events.timestamp, TIMESTAMP '0001-01-01'))
    FILTER (events.batch = 0 AND events.event IS NULL) AS untyped_through,
    -- Dates are all at midnight: one time of day, or two in a zone with daylight saving time.
    approx_count_distinct(epoch_us(events.timestamp) % 86400000000) > 2 AS has_clock,
    count(events.step) > 0 AS has_order,
    count(*) FILTER (events.batch = 0) AS existing_count
FROM (
    SELECT 0 AS batch, event, timestamp, step FROM existing_events
    UNION ALL
    SELECT batch, event, timestamp, step FROM source_events
) AS events
