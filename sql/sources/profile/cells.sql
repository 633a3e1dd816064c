-- The sample of a table, unnested. column_index counts from 0. One row for each non-blank cell.
SELECT position, column_index, cell
FROM (
    SELECT position, generate_subscripts(cells, 1) - 1 AS column_index, trim(unnest(cells)) AS cell
    FROM sampled_rows
)
WHERE NOT list_contains($blanks, lower(cell))
