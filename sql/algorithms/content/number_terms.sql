-- The tokenizer of numbers and dates. A value is interpolated between the two nearest of up to 9
-- knots along its column's range, so that near values have terms in common.
--   position = (fraction of smaller values + fraction of the way from minimum to maximum) / 2
-- The first half is robust to outliers; the second preserves gaps. Up to two rows for each cell.
WITH numbers AS (
    SELECT
        cells.idx,
        coalesce(try_cast(cells.text AS DOUBLE), epoch(try_cast(cells.text AS TIMESTAMP))) AS number
    FROM cells
    WHERE isfinite(number)
),

span AS (
    SELECT
        min(numbers.number) AS low,
        max(numbers.number) AS high,
        least(ceil(sqrt(count(DISTINCT numbers.number))), 8) AS interval_count
    FROM numbers
),

positions AS (
    SELECT
        numbers.idx,
        span.interval_count / 2 * (
            percent_rank() OVER (ORDER BY numbers.number ASC)
            + (numbers.number / 2 - span.low / 2) / (span.high / 2 - span.low / 2)
        ) AS position
    FROM numbers
    INNER JOIN span ON span.high > span.low
)

SELECT
    positions.idx,
    $field AS field,
    CAST(floor(positions.position) + sides.side AS VARCHAR) AS term,
    true AS is_knot,
    abs(1 - sides.side - positions.position % 1) AS frequency
FROM positions
CROSS JOIN (VALUES (0), (1)) AS sides (side)
WHERE frequency > 0
