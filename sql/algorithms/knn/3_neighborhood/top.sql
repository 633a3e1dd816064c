-- Each subject's $top_k most similar neighbors, with ties by index. With similarity and index packed
-- into one integer, DuckDB keeps a heap of those integers, and need not sort.
-- One row for each subject and neighbor.
WITH packed AS (
    SELECT pairs.subject, CAST(round(-1e9 * pairs.similarity) AS BIGINT) * 2147483648 + pairs.other AS sort_key
    FROM eligible AS pairs
),

ranked AS (
    SELECT packed.*, row_number() OVER (PARTITION BY packed.subject ORDER BY packed.sort_key ASC) AS rank
    FROM packed
)

SELECT
    ranked.subject,
    CAST(ranked.sort_key & 2147483647 AS INTEGER) AS other,
    -(ranked.sort_key >> 31) / 1e9 AS similarity
FROM ranked
WHERE ranked.rank <= $top_k
