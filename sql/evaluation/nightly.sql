-- A split that replays a log day by day. Days start at the time of day of $origin.

-- name: days
-- The days with events, from that of $data_from to that of $data_through. A day is incomplete if it
-- is the last, and over $max_missing_fraction of the events are later in their day than
-- $data_through is in its. One row for each day, in order.
WITH timed AS (
    SELECT
        time_bucket(INTERVAL 1 DAY, events.timestamp, CAST($origin AS TIMESTAMP)) AS day_start,
        events.timestamp - day_start AS time_of_day
    FROM events
    WHERE events.timestamp IS NOT NULL
),

period AS (
    SELECT
        time_bucket(INTERVAL 1 DAY, CAST($data_from AS TIMESTAMP), CAST($origin AS TIMESTAMP)) AS first_day,
        time_bucket(INTERVAL 1 DAY, CAST($data_through AS TIMESTAMP), CAST($origin AS TIMESTAMP)) AS last_day,
        CAST($data_through AS TIMESTAMP) - last_day AS last_time_of_day
),

days AS (
    SELECT
        timed.day_start,
        timed.day_start = period.last_day AS is_last,
        count(*) AS event_count,
        count(*) FILTER (timed.time_of_day > period.last_time_of_day) AS later_count
    FROM timed
    INNER JOIN period ON timed.day_start BETWEEN period.first_day AND period.last_day
    GROUP BY timed.day_start, is_last
)

SELECT
    days.day_start,
    NOT days.is_last
    OR sum(days.later_count) OVER () <= $max_missing_fraction * sum(days.event_count) OVER () AS is_complete
FROM days
ORDER BY days.day_start ASC

-- name: split
-- `fold` is n on the nth of $days, 0 before the first or without a time, and -1 after the last.
-- One row for each event.
SELECT
    events.*,
    CASE
        WHEN events.timestamp IS NULL OR events.timestamp < CAST($origin AS TIMESTAMP) THEN 0
        ELSE coalesce(
            list_position(
                CAST($days AS TIMESTAMP[]),
                time_bucket(INTERVAL 1 DAY, events.timestamp, CAST($origin AS TIMESTAMP))
            ),
            -1
        )
    END AS fold
FROM events

-- name: history
-- The events before the day that $fold scores.
SELECT parts.* EXCLUDE (fold)
FROM parts
WHERE parts.fold >= 0 AND parts.fold < $fold

-- name: available_items
-- The items that a model lists even without events, on the day from $day_start: those published by
-- its end, and the promoted ones that have no publication time.
SELECT item_times.item_id AS id
FROM item_times
WHERE item_times.published_at < CAST($day_start AS TIMESTAMP) + INTERVAL 1 DAY
UNION ALL
SELECT promoted.id
FROM promoted
ANTI JOIN item_times ON promoted.id = item_times.item_id
