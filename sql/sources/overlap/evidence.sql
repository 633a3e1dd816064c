-- The statistics that distinguish an overlap from events that equal earlier ones by coincidence.
-- They cover the period that a batch has in common with the earlier batches. Events with no
-- timestamp all have the time -infinity. One row for each batch that has matches.
WITH timed AS NOT MATERIALIZED (
    SELECT hashed_events.*, coalesce(hashed_events.timestamp, '-infinity') AS event_time FROM hashed_events
),

days AS (
    SELECT
        timed.batch,
        CAST(timed.event_time AS DATE) AS day,
        count(*) AS event_count,
        count(timed.step) AS ordered_count,
        min(timed.event_time) AS earliest,
        max(timed.event_time) AS latest
    FROM timed
    GROUP BY ALL
),

batches AS (
    SELECT
        days.batch,
        sum(days.ordered_count) > 0 AS has_order,
        min(days.earliest) AS earliest,
        max(days.latest) AS latest
    FROM days
    GROUP BY days.batch
),

-- Events that equal another of their batch. Counting each second copy twice includes the first.
duplicates AS (
    SELECT
        copies.batch,
        CAST(coalesce(copies.timestamp, '-infinity') AS DATE) AS day,
        count(*) + count(*) FILTER (copies.copy = 2) AS event_count
    FROM copies
    WHERE copies.copy > 1
    GROUP BY ALL
),

earlier AS (
    SELECT
        batches.batch,
        sum(days.event_count) AS event_count,
        coalesce(sum(duplicates.event_count), 0) AS duplicate_count,
        min(days.earliest) AS earliest,
        max(days.latest) AS latest
    FROM batches
    INNER JOIN days
        ON batches.batch > days.batch AND batches.earliest <= days.latest AND batches.latest >= days.earliest
    LEFT JOIN duplicates ON days.batch = duplicates.batch AND days.day = duplicates.day
    GROUP BY batches.batch
),

counts AS (
    SELECT
        timed.batch,
        count(matches.position) AS match_count,
        count(*) FILTER (matches.is_existing) AS existing_match_count,
        count(*) FILTER (timed.event_time BETWEEN earlier.earliest AND earlier.latest) AS event_count,
        list_bool_and(min_by(matches.position IS NOT NULL, timed.position, $run_length))
        OR list_bool_and(max_by(matches.position IS NOT NULL, timed.position, $run_length)) AS has_run
    FROM timed
    INNER JOIN earlier ON timed.batch = earlier.batch
    LEFT JOIN matches ON timed.position = matches.position
    GROUP BY timed.batch
)

SELECT
    counts.*,
    earlier.event_count AS earlier_event_count,
    -- The Good-Turing estimate: a new event equals an earlier one as often as those equal each other.
    earlier.duplicate_count / earlier.event_count AS coincidence_rate,
    isfinite(batches.latest) AS has_times,
    batches.has_order
FROM counts
INNER JOIN earlier ON counts.batch = earlier.batch
INNER JOIN batches ON counts.batch = batches.batch
WHERE counts.match_count > 0
ORDER BY counts.batch ASC
