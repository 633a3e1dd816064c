-- Parses the columns of a source on Spark, as sql/sources parses those of a typed source.
-- One row for each row of the source, usable or not.
WITH parsed AS (
    SELECT
        source.*,
        CASE
            WHEN $has_quantities AND list_contains(
                $blanks, coalesce(lower(trim(CAST(source.raw_rating AS VARCHAR))), '')
            ) THEN 1
            WHEN lower(typeof(source.raw_rating)) = 'float'
                THEN try_cast(CAST(source.raw_rating AS VARCHAR) AS DOUBLE)
            ELSE try_cast(source.raw_rating AS DOUBLE)
        END AS rating,
        CASE
            WHEN try_cast(source.raw_order AS DOUBLE) % 1 = 0
                THEN CAST(try_cast(source.raw_order AS DECIMAL(38, 0)) AS BIGINT)
        END AS step
    FROM timed_rows AS source
)

SELECT
    parsed.user_id,
    parsed.item_id,
    parsed.rating,
    CASE
        WHEN NOT list_contains(CAST($missing_days AS DOUBLE[]), CAST(floor(epoch(parsed.event_time) / 86400) AS DOUBLE))
            THEN parsed.event_time
    END AS timestamp,
    nullif(trim(CAST(parsed.raw_event AS VARCHAR)), '') AS event,
    parsed.step,
    parsed.position,
    parsed.user_id IS NOT NULL AND parsed.item_id IS NOT NULL
    AND abs(parsed.rating) < CAST('inf' AS DOUBLE)  -- NaN compares greater than infinity
    AND NOT list_contains(CAST($missing_ratings AS DOUBLE[]), parsed.rating) AS usable,
    parsed.user_id IS NULL AND parsed.item_id IS NULL
    AND (parsed.rating IS NULL OR NOT $has_ratings) AS blank,
    CASE
        WHEN parsed.rating IS NOT NULL THEN NULL
        WHEN NOT list_contains($blank_ratings, lower(trim(CAST(parsed.raw_rating AS VARCHAR))))
            THEN parsed.raw_rating
    END AS bad_rating,
    CASE
        WHEN parsed.event_time IS NOT NULL THEN NULL
        WHEN NOT list_contains($blanks, lower(trim(CAST(parsed.raw_time AS VARCHAR))))
            THEN parsed.raw_time
    END AS bad_time,
    CASE
        WHEN parsed.step IS NOT NULL THEN NULL
        WHEN NOT list_contains($blanks, lower(trim(CAST(parsed.raw_order AS VARCHAR))))
            THEN parsed.raw_order
    END AS bad_order
FROM parsed
