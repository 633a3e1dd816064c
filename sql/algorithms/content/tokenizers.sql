-- Turns the `cells` of the attribute column number $field into rows of `terms`.

-- name: empty
-- No rows: only the columns of `terms`.
SELECT
    0 AS idx,
    0 AS field,
    '' AS term,
    false AS is_knot,
    0e0 AS frequency
WHERE false

-- name: flag
-- A flag that is set is a term. All flags make one field, as if they were an a|b list.
-- One row for each cell that is set.
SELECT
    cells.idx,
    0 AS field,
    CAST($field AS VARCHAR) AS term,
    false AS is_knot,
    1e0 AS frequency
FROM cells
WHERE regexp_matches(cells.text, '^(1|true)')

-- name: labels
-- A category is a term, and so is each entry of a list: a|b, "a, b", ["a", "b"] or a LIST.
-- One row for each cell and label.
WITH entries AS (
    SELECT
        cells.idx,
        trim(unnest(regexp_split_to_array(cells.text, '[|,;]')), ' []{}"''') AS label
    FROM cells
)

SELECT DISTINCT
    entries.idx,
    $field AS field,
    entries.label AS term,
    false AS is_knot,
    1e0 AS frequency
FROM entries
WHERE entries.label NOT IN ('', 'null')

-- name: words
-- Each word of a title or a description is a term. One row for each cell and word.
WITH words AS (
    SELECT
        cells.idx,
        unnest(regexp_extract_all(cells.text, '[\pL\pM\pN]{2,}')) AS word
    FROM cells
)

SELECT
    words.idx,
    $field AS field,
    words.word AS term,
    false AS is_knot,
    CAST(count(*) AS DOUBLE) AS frequency
FROM words
GROUP BY words.idx, words.word
