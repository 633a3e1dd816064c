-- Matches the source's events with equal ones of earlier batches, copy for copy: of two identical
-- order lines, of which one is already stored, the other is new. The sections run in order.

-- name: hashes
-- The values that occur more than once here become duplicate_hashes.
SELECT hashed_events.event_hash FROM hashed_events

-- name: copies
-- Numbers the equal events within each batch from 1. One row for each event that equals another.
SELECT
    hashed_events.*,
    row_number() OVER (
        PARTITION BY hashed_events.event_hash, hashed_events.batch ORDER BY hashed_events.position ASC
    ) AS copy
FROM hashed_events
SEMI JOIN duplicate_hashes ON hashed_events.event_hash = duplicate_hashes.event_hash

-- name: matches
-- One row for each matched event. is_existing is false if only a batch of the source has it too.
WITH first_copies AS (
    SELECT copies.event_hash, copies.copy, min(copies.batch) AS batch
    FROM copies
    GROUP BY copies.event_hash, copies.copy
)

SELECT copies.batch, copies.position, first_copies.batch = 0 AS is_existing
FROM copies
INNER JOIN first_copies ON copies.event_hash = first_copies.event_hash AND copies.copy = first_copies.copy
WHERE copies.batch > first_copies.batch

-- name: of_batches
SELECT matches.position FROM matches WHERE list_contains($batches, matches.batch)
