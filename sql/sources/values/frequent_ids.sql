-- The $limit most frequent IDs and their row counts, unordered, and the total row count. One row.
WITH counted AS (
    SELECT id, count(*) AS row_count, sum(count(*)) OVER () AS total_row_count
    FROM ids
    GROUP BY id
),

frequent AS (
    SELECT id, row_count, total_row_count
    FROM counted
    WHERE id IS NOT NULL
    ORDER BY row_count DESC, id ASC
    LIMIT $limit
)

SELECT array_agg(id) AS ids, array_agg(row_count) AS row_counts, max(total_row_count) AS total_row_count
FROM frequent
