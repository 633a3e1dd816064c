-- Removes the events that several files of one source share, as sql/sources does on one machine.

-- name: event_sample
-- One row for each event of a seeded $fraction of the users.
SELECT events.*
FROM events
WHERE abs(hash(events.user_id, $seed) % 1000000000) < $fraction * 1000000000

-- name: sample_batches
-- That sample on the driver, with each file as a batch. One row for each event.
SELECT
    sampled.* REPLACE (row_number() OVER (ORDER BY sampled.position ASC) AS position),
    dense_rank() OVER (ORDER BY sampled.position.file ASC) AS batch,
    sampled.position.file
FROM sampled

-- name: deduplicated_events
-- Drops the nth copy of an event in one of $overlapping_files if an earlier file has an nth copy.
-- Explicit ratings without a timestamp or step are retained, because the last of them applies.
-- One row for each remaining event.
WITH copies AS (
    SELECT
        events.*,
        events.position.file AS file,
        row_number() OVER (
            PARTITION BY user_id, item_id, rating, timestamp, event, step, events.position.file
            ORDER BY events.position ASC
        ) AS copy
    FROM events
),

compared AS (
    SELECT
        copies.*,
        file > min(file) OVER (PARTITION BY user_id, item_id, rating, timestamp, event, step, copy)
        AND NOT ($is_explicit AND timestamp IS NULL AND step IS NULL) AS is_duplicate
    FROM copies
)

SELECT user_id, item_id, rating, timestamp, event, step, position
FROM compared
WHERE NOT (is_duplicate AND list_contains($overlapping_files, file))
