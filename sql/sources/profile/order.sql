-- How the numbers of each column change between consecutive rows. A counter, such as the line
-- number within an order, increases by 1 or restarts. One row for each column that has a value.
WITH numbers AS (
    SELECT
        column_index,
        try_cast(cell AS DOUBLE) AS number,
        number - lag(number) OVER (PARTITION BY column_index ORDER BY position ASC) AS change
    FROM sampled_cells
)

SELECT
    column_index,
    count(*) FILTER (change > 0) AS increase_count,
    count(*) FILTER (change < 0) AS decrease_count,
    count(*) FILTER (change = 1 OR number IN (0, 1)) / count(*) AS counter_fraction
FROM numbers
GROUP BY column_index
