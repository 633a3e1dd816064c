-- Checks of ID values that choose or validate their SQL type.

-- name: type_mismatch
-- One text that is not a BIGINT or, if $is_uuid, not a UUID in canonical form. No row if all fit.
SELECT text
FROM texts
WHERE
    text IS NOT NULL
    AND CASE
        WHEN $is_uuid THEN CAST(try_cast(text AS UUID) AS VARCHAR) IS DISTINCT FROM text
        ELSE try_cast(filter_integer_text(text) AS BIGINT) IS NULL
    END
    AND NOT list_contains($ignored, lower(text))
LIMIT 1

-- name: inexact
-- One ID of $limit or more that is a floating-point number or is formatted as one, or no row.
SELECT CAST(ids.id AS VARCHAR) AS id_text
FROM ids
WHERE
    abs(try_cast(ids.id AS DOUBLE)) >= $limit
    AND isfinite(try_cast(ids.id AS DOUBLE))
    AND (typeof(ids.id) <> 'VARCHAR' OR CAST(try_cast(ids.id AS DOUBLE) AS VARCHAR) = CAST(ids.id AS VARCHAR))
LIMIT 1

-- name: uncastable
-- The distinct texts that do not survive a round trip through $id_type: a cast turns 007 into 7,
-- 7.5 into 8 and 1_0 into 10.
SELECT casts.text
FROM (SELECT text, try_cast(text AS $id_type) AS id FROM (SELECT DISTINCT texts.text FROM texts)) AS casts
WHERE (lower(id_text(casts.id)) = lower(id_text(casts.text))) IS NOT TRUE

-- name: is_normalized
-- Whether text IDs include integers, written as 17850 and never as 17850.0. One row.
SELECT bool_or(regexp_full_match(id, '\d+')) AND bool_and(id = id_text(id)) AS is_normalized
FROM (SELECT DISTINCT ids.id FROM ids)
