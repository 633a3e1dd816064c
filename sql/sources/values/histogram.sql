-- The row count of each rating, clamped to ±$limit and rounded to 1 / $steps, with its range of
-- days and whether any text did not parse. One row for each bin; unusable rows are in the bin NULL.
SELECT
    CASE
        WHEN usable THEN CAST(least(greatest(rating, -$limit), $limit) * $steps AS SMALLINT)
    END AS bin_index,
    count(*) FILTER (NOT blank) AS row_count,
    floor(epoch(min(timestamp)) / 86400) AS first_day,
    floor(epoch(max(timestamp)) / 86400) AS last_day,
    count(bad_rating) > 0 AS bad_rating,
    count(bad_time) > 0 AS bad_time,
    count(bad_order) > 0 AS bad_order
FROM parsed
GROUP BY bin_index
