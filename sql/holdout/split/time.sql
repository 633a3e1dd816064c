-- A split at one cutoff for all users. `order_key` is a row's time, or else its step.

-- name: cutoff
-- The key at which about the last $fraction of the eligible rows starts. It is never their smallest
-- key, so the training part is not empty. NULL if they do not have two distinct keys. One row.
WITH bounds AS (
    SELECT
        min(split_rows.order_key) AS earliest,
        quantile_disc(split_rows.order_key, -$fraction) AS cutoff  -- negative: counts from the top
    FROM split_rows
    WHERE split_rows.eligible
)

SELECT CAST(min(split_rows.order_key) AS VARCHAR) AS cutoff
FROM split_rows
CROSS JOIN bounds
WHERE split_rows.eligible AND split_rows.order_key >= bounds.cutoff AND split_rows.order_key > bounds.earliest

-- name: split
-- One row for each input row. `fold` is 1 from $cutoff on, and 0 before it or for a NULL key.
SELECT
    split_rows.* EXCLUDE (user_key, item_key, eligible, order_key, tie_break),
    CAST(coalesce(split_rows.order_key >= $cutoff, false) AS INTEGER) AS fold
FROM split_rows
