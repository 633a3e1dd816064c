-- Reduces an items or users file to one row for each ID. The ID is the first column of input_rows.

-- name: id_counts
SELECT
    count(#1) AS valid_count,
    count(*) - count(#1) AS invalid_count,
    count(#1) - count(DISTINCT #1) AS duplicate_count
FROM input_rows

-- name: unique
-- For a file in which no ID repeats.
SELECT *
FROM input_rows
WHERE #1 IS NOT NULL
ORDER BY 1 ASC

-- name: most_frequent
-- Each column's most frequent value. With sorted input, mode() breaks a tie by the smallest.
SELECT mode(COLUMNS(*) ORDER BY COLUMNS(*) ASC)
FROM input_rows
WHERE #1 IS NOT NULL
GROUP BY #1
ORDER BY 1 ASC
