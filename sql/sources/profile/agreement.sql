-- How far the ID in the column $id_index determines each column, as the item determines a price.
--   observed = the probability that two rows of one ID have the same value
--   expected = the probability that any two rows have the same value
-- Rows that also repeat the ID in $other_id_index count once, so that duplicates are no evidence.
-- One row for each column that has two values for some ID.
WITH ids AS (
    SELECT
        max(cell) FILTER (column_index = $id_index) AS id,
        coalesce(max(cell) FILTER (column_index = $other_id_index), CAST(position AS VARCHAR)) AS other_id,
        position
    FROM sampled_cells
    GROUP BY position
    QUALIFY row_number() OVER (PARTITION BY id, other_id ORDER BY position ASC) = 1
),

counted AS (
    SELECT sampled_cells.column_index, ids.id, sampled_cells.cell, count(*) AS n
    FROM sampled_cells
    INNER JOIN ids ON sampled_cells.position = ids.position
    WHERE ids.id IS NOT NULL
    GROUP BY ALL
),

within_ids AS (
    SELECT column_index, sum(n) - 1 AS repeat_count, sum(n * (n - 1)) / sum(n) AS agreeing
    FROM counted
    GROUP BY column_index, id
),

overall AS (
    SELECT column_index, sum(n * n) / (sum(n) * sum(n)) AS expected
    FROM (SELECT column_index, sum(n) AS n FROM counted GROUP BY column_index, cell) AS totals
    GROUP BY column_index
)

SELECT
    within_ids.column_index,
    sum(within_ids.repeat_count) AS repeat_count,
    sum(within_ids.agreeing) / sum(within_ids.repeat_count) AS observed,
    overall.expected
FROM within_ids
INNER JOIN overall ON within_ids.column_index = overall.column_index
WHERE within_ids.repeat_count > 0
GROUP BY within_ids.column_index, overall.expected
