-- The events in a store's parts, in the order in which they were loaded. One row for each event.

-- name: stored
-- position counts from 0 in the first of $paths, and from a multiple of 2^40 in each later one.
SELECT *, CAST(file_index AS BIGINT) * 1099511627776 + file_row_number AS position
FROM read_parquet($paths, hive_partitioning = FALSE)
UNION ALL BY NAME
-- A store has these columns only once a source has had them.
SELECT CAST(NULL AS VARCHAR) AS event, CAST(NULL AS BIGINT) AS step WHERE false

-- name: extended
FROM (SELECT *, 0 AS batch FROM part_events UNION ALL BY NAME SELECT *, 1 AS batch FROM new_events)
ORDER BY batch ASC, position ASC
