-- Identifies batches, and counts their rows.

-- name: fingerprint
-- A hash of a multiset of events, independent of their order and file format. If DuckDB changes
-- hash(), a retried batch is still detected by comparing its events. One row.
SELECT format(
    'rows-{:x}',
    coalesce(sum(hash(
        typeof((user_key, item_key)), user_key, item_key, event, rating, timestamp, step
    )), 0) % 18446744073709551557
) AS fingerprint
FROM parsed
WHERE usable

-- name: row_counts
-- How many of counted_rows are in each batch. $starts has each batch's first position, in order.
-- One row for each batch that has any; batches are numbered from 1.
SELECT batches.number, count(DISTINCT counted_rows.position) AS row_count
FROM counted_rows
ASOF INNER JOIN (
    SELECT starts.start, max(starts.number) AS number  -- an empty batch starts where the next does
    FROM unnest($starts) WITH ORDINALITY AS starts (start, number)
    GROUP BY starts.start
) AS batches ON counted_rows.position >= batches.start
GROUP BY batches.number
