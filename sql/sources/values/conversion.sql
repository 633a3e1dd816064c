-- Whether all values of a column convert to another type. Each query returns one row.

-- name: cast
-- A text whose conversion failed, and whether every converted value equals the original.
SELECT
    min(text) FILTER (converted IS NULL) AS unconverted_text,
    bool_and(is_equal IS TRUE) IS NOT FALSE AS is_exact
FROM cells
WHERE text IS NOT NULL

-- name: times
-- $parsed_time is an expression of `text`.
SELECT
    count(parsed) = count(*) AS all_parsed,
    bool_and(parsed = date_trunc('day', parsed)) AS all_midnight
FROM (SELECT $parsed_time AS parsed FROM texts WHERE text IS NOT NULL)

-- name: integer_ids
-- Whether every ID of a DOUBLE or DECIMAL column fits a BIGINT.
SELECT coalesce(bool_and(id = trunc(id) AND abs(id) < 9e18), TRUE) AS all_integers
FROM ids
WHERE isfinite(id)
