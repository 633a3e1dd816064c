-- Unpivots a matrix of users by items.

-- name: cells
-- One row for each non-blank cell. item_number counts the item columns from 1.
WITH numbered AS (
    SELECT row_number() OVER () AS matrix_row, user_cell, cells FROM matrix
),

unnested AS (
    SELECT
        matrix_row,
        if($has_user_column, user_cell, CAST(matrix_row AS VARCHAR)) AS user_text,
        generate_subscripts(cells, 1) AS item_number,
        unnest(cells) AS cell
    FROM numbered
)

SELECT *
FROM unnested
WHERE cell IS NOT NULL AND NOT list_contains($blanks, lower(cell))

-- name: duplicate_user
-- The first user ID that occurs in several rows of the matrix. At most one row.
SELECT user_text
FROM cells
WHERE user_text IS NOT NULL
GROUP BY user_text
HAVING min(matrix_row) < max(matrix_row)
ORDER BY min(matrix_row) ASC
LIMIT 1
