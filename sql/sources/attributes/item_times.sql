-- The publication times in one column of the items' attributes.

-- name: cells
-- The item's ID as c0, and its cell as c1, for the parser of event times. A bare year is no time,
-- and among 20240131 or 45322 it would hide their unit. One row for each item whose cell is not blank.
WITH texts AS (
    SELECT item_id, $column AS cell, lower(trim_cell(CAST($column AS VARCHAR))) AS text
    FROM attribute_rows
)

SELECT
    item_id AS c0,
    CASE WHEN NOT regexp_full_match(text, '\d{1,4}(\.0+)?') THEN cell END AS c1,
    0 AS position
FROM texts
WHERE NOT list_contains($blanks, text) AND NOT regexp_full_match(text, $placeholder_pattern)

-- name: parsed
-- $time is an expression of the cells. A time is a placeholder if it is infinite, is on one of the
-- $placeholder_days, counted from 1970, or is outside $years. One row for each row of `cells`.
SELECT
    CAST(item_value AS $id_type) AS item_id,
    $time AS published_at,
    coalesce(
        NOT isfinite(published_at)
        OR list_contains($placeholder_days, floor(epoch(published_at) / 86400))
        OR year(published_at) NOT BETWEEN $years[1] AND $years[2],
        FALSE
    ) AS is_placeholder
FROM cells

-- name: counts
-- One row.
SELECT count(published_at) AS time_count, count(*) - count(published_at) AS unparsed_count
FROM parsed
WHERE NOT is_placeholder

-- name: unparsed_example
-- One row, with the smallest value that is not a time, or NULL.
SELECT min(CAST(attribute_rows.$column AS VARCHAR)) AS text
FROM attribute_rows
SEMI JOIN (FROM parsed WHERE parsed.published_at IS NULL) AS unparsed USING (item_id)

-- name: times
-- One row for each item that has a time.
SELECT item_id, published_at
FROM parsed
WHERE published_at IS NOT NULL AND NOT is_placeholder
ORDER BY item_id ASC

-- name: constant_fraction
-- The fraction of the items whose rows all have the same cell. One row.
SELECT coalesce(avg(CAST(is_constant AS INTEGER)), 1) AS fraction
FROM (SELECT min(cell) = max(cell) AS is_constant FROM source_rows GROUP BY id) AS items
