-- Queries of `parsed` (sql/sources/values/parsed.sql) that count or locate invalid rows.
-- A day is a number of days since 1970.

-- name: dropped_counts
-- The count of unusable rows, by the first role that is blank. One row.
SELECT
    count(*) FILTER (user_id IS NULL) AS user_count,
    count(*) FILTER (user_id IS NOT NULL AND item_id IS NULL) AS item_count,
    count(*) FILTER (user_id IS NOT NULL AND item_id IS NOT NULL) AS rating_count
FROM parsed
WHERE usable IS NOT TRUE AND NOT blank

-- name: first_unparsed_text
-- The first `text` that did not parse, in a row that has both IDs. One row, or none.
SELECT text, position + 1 AS row_number
FROM parsed
WHERE has_ids AND text IS NOT NULL
ORDER BY position ASC
LIMIT 1

-- name: day_counts
-- A list of [day, count of usable rows]. One row.
WITH counted AS (
    SELECT floor(epoch(timestamp) / 86400) AS day_number, count(*) AS row_count
    FROM parsed
    WHERE usable AND timestamp IS NOT NULL
    GROUP BY day_number
)

SELECT array_agg([CAST(counted.day_number AS BIGINT), counted.row_count]) AS day_counts
FROM counted

-- name: last_row_of_day
-- The last usable row of $day, in the order of the source. One row.
SELECT
    arg_max(user_id, position) AS user_id,
    arg_max(item_id, position) AS item_id,
    CAST(arg_max(timestamp, position) AS VARCHAR) AS time_text,
    max(position) AS position
FROM parsed
WHERE usable AND floor(epoch(timestamp) / 86400) = $day
