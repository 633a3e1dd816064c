-- Numbers each user's steps from 1. Rows with the same number are one basket.
-- One row for each input row.
SELECT
    split_rows.*,
    dense_rank() OVER (
        PARTITION BY split_rows.user_key
        ORDER BY split_rows.order_key ASC NULLS FIRST, split_rows.tie_break ASC NULLS FIRST
    ) AS step_number
FROM split_rows
