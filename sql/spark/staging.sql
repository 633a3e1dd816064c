-- The short queries that stage a source on Spark, before and after cells.sql.

-- name: rating_counts
-- One row: the row count, and the count of ratings that are neither NULL nor NaN.
SELECT
    count(*) AS row_count,
    count(nullif(CAST(source_rows.raw_rating AS VARCHAR), 'NaN')) AS rated_row_count
FROM source_rows

-- name: time_range
-- One row: the range of a numeric time column, from which its unit is inferred.
SELECT
    min(nullif(CAST(source_rows.raw_time AS DOUBLE), 0)) AS minimum,
    max(CAST(source_rows.raw_time AS DOUBLE)) AS maximum
FROM source_rows
WHERE abs(CAST(source_rows.raw_time AS DOUBLE)) < CAST('inf' AS DOUBLE)

-- name: events
-- One row for each usable row of the source.
SELECT
    cells.user_id,
    cells.item_id,
    cells.rating,
    cells.timestamp,
    cells.event,
    cells.step,
    cells.position
FROM cells
WHERE cells.usable
