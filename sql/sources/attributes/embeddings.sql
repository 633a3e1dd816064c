-- Finds, parses and validates the embedding columns of an items or users file.

-- name: text_columns
-- The text columns of JSON arrays of numbers. raw_rows.cells has a cell for each of $column_indexes.
-- Most cells must be such arrays, of one length above 1, so that an invalid one is reported later.
-- Lists of integers, or of varying lengths, are labels. One row for each such column.
WITH texts AS (
    SELECT
        cells.column_index,
        cells.text,
        starts_with(cells.text, '[') AND regexp_full_match(left(cells.text, 100), '\[[-+\d.eE,\s]+\]?') AS is_array
    FROM (SELECT unnest($column_indexes) AS column_index, unnest(raw_rows.cells) AS text FROM raw_rows) AS cells
    WHERE NOT list_contains($blanks, lower(trim(left(cells.text, 100))))
),

lengths AS (
    SELECT
        texts.column_index,
        CASE WHEN texts.is_array THEN strlen(texts.text) - strlen(replace(texts.text, ',', '')) END AS comma_count,
        count(*) AS cell_count,
        bool_or(contains(texts.text, '.')) AS has_fractions
    FROM texts
    GROUP BY ALL
)

SELECT lengths.column_index
FROM lengths
GROUP BY lengths.column_index
HAVING 2 * max(lengths.cell_count) FILTER (lengths.comma_count > 0 AND lengths.has_fractions) >= sum(lengths.cell_count)

-- name: text
-- The cell $cell as text, or NULL if it is blank.
CASE WHEN NOT list_contains($blanks, lower(trim(left(CAST($cell AS VARCHAR), 100)))) THEN CAST($cell AS VARCHAR) END

-- name: vectors
-- One row for each cell that is not NULL. `vector` is NULL if the cell is not a list.
SELECT cells.id, try_cast(cells.value AS $type) AS vector
FROM cells
WHERE cells.value IS NOT NULL

-- name: first_invalid
-- The first ID whose vector is not `width` finite numbers, or no row. `width` is the usual length of
-- the model's vectors or, if it has none, of these. Profiles are computed in single precision.
WITH widths AS (
    SELECT old.width AS stored_width, coalesce(old.width, new.width) AS width
    FROM (SELECT mode(nullif(len(stored.vector), 0)) AS width FROM stored) AS old
    CROSS JOIN (SELECT mode(nullif(len(vectors.vector), 0) ORDER BY vectors.id ASC) AS width FROM vectors) AS new
)

SELECT
    CAST(vectors.id AS VARCHAR) AS id,
    len(vectors.vector) AS length,
    widths.width,
    widths.stored_width IS NOT NULL AS is_stored_width
FROM vectors
CROSS JOIN widths
WHERE
    vectors.vector IS NULL
    OR len(vectors.vector) <> widths.width
    OR list_count(try_cast(vectors.vector AS FLOAT[])) < len(vectors.vector)
    OR NOT isfinite(list_sum(try_cast(vectors.vector AS FLOAT[])))
ORDER BY vectors.id ASC
LIMIT 1

-- name: converted
-- attribute_rows, with `vectors` as its $column. One row for each ID.
SELECT attribute_rows.* EXCLUDE (cfsql_id) REPLACE (CAST(vectors.vector AS $type) AS $column)
FROM attribute_rows
LEFT JOIN vectors ON attribute_rows.cfsql_id = vectors.id
ORDER BY 1 ASC
