-- The columns that have a role, in one cheap pass. Each becomes a value, and a text that is NULL if
-- the value is unambiguous. The remaining texts (007, 3,5, 01/02/2024) are parsed later, from the
-- evidence of the whole column, without reading the source again. One row for each source row.
WITH casts AS (
    SELECT
        *,
        CAST(raw_user AS VARCHAR) AS user_cell,
        CAST(raw_item AS VARCHAR) AS item_cell,
        CAST(raw_order AS VARCHAR) AS order_cell,
        CASE
            -- The FLOAT 0.1 is 0.10000000149 as a DOUBLE, but 0.1 as text and so in a CSV file.
            -- Small whole and half numbers are the same either way, and skip the slow cast.
            WHEN
                typeof(raw_rating) = 'FLOAT' AND (
                    floor(try_cast(raw_rating AS DOUBLE) * 2) <> try_cast(raw_rating AS DOUBLE) * 2
                    OR abs(try_cast(raw_rating AS DOUBLE)) > 1e6
                )
                THEN try_cast(CAST(raw_rating AS VARCHAR) AS DOUBLE)
            ELSE try_cast(raw_rating AS DOUBLE)
        END AS rating_value,
        CASE
            WHEN 'order' IN $roles AND try_cast(raw_order AS DOUBLE) % 1 = 0 THEN try_cast(raw_order AS BIGINT)
        END AS step,
        CASE
            -- A cast rounds nanoseconds to microseconds, whereas parsing text truncates them.
            WHEN typeof(raw_time) IN ('TIMESTAMP_NS', 'TIMESTAMPTZ_NS')
                THEN make_timestamp(epoch_ns(try_cast(raw_time AS TIMESTAMP_NS)) // 1000)
            WHEN typeof(raw_time) = 'DATE' OR typeof(raw_time) LIKE 'TIMESTAMP%'
                THEN try_cast(raw_time AS TIMESTAMP)
            WHEN $has_date_format OR NOT $may_be_iso OR typeof(raw_time) <> 'VARCHAR' THEN NULL
            WHEN CAST(raw_time AS VARCHAR) NOT LIKE '____-__-__%' THEN NULL
            -- Only the slower cast, through a time zone, applies an offset.
            WHEN strlen(CAST(raw_time AS VARCHAR)) = 10 OR CAST(raw_time AS VARCHAR) LIKE '_____________:__:__'
                THEN try_cast(raw_time AS TIMESTAMP)
            ELSE CAST(try_cast(raw_time AS TIMESTAMPTZ) AS TIMESTAMP)
        END AS time_value
    FROM raw_rows
),

with_time_numbers AS (
    SELECT
        *,
        CASE WHEN 'time' IN $roles AND time_value IS NULL AND NOT $has_date_format THEN try_cast(raw_time AS DOUBLE) END
            AS time_number
    FROM casts
)

SELECT
    user_value,
    item_value,
    rating_value,
    time_value,
    time_number,
    CASE WHEN $is_typed OR CAST(user_value AS VARCHAR) = user_cell THEN NULL ELSE trim_cell(user_cell) END AS user_text,
    CASE WHEN $is_typed OR CAST(item_value AS VARCHAR) = item_cell THEN NULL ELSE trim_cell(item_cell) END AS item_text,
    CASE
        WHEN
            rating_value IS NOT NULL
            AND (typeof(raw_rating) <> 'VARCHAR' OR strlen(CAST(raw_rating AS VARCHAR)) < 5)
            THEN NULL
        -- 1.234 casts to a number, but may mean 1234.
        WHEN rating_value IS NOT NULL AND rtrim(CAST(raw_rating AS VARCHAR)) NOT LIKE '%.___' THEN NULL
        WHEN NOT list_contains($blank_ratings, lower(trim_cell(CAST(raw_rating AS VARCHAR))))
            THEN trim_cell(CAST(raw_rating AS VARCHAR))
    END AS rating_text,
    CASE
        WHEN 'time' NOT IN $roles OR time_value IS NOT NULL OR time_number IS NOT NULL THEN NULL
        WHEN NOT list_contains($blank_times, lower(trim_cell(CAST(raw_time AS VARCHAR))))
            THEN trim_cell(CAST(raw_time AS VARCHAR))
    END AS time_text,
    CASE WHEN 'event' IN $roles THEN trim_cell(CAST(raw_event AS VARCHAR)) END AS event,
    step,
    CASE
        WHEN 'order' NOT IN $roles OR step IS NOT NULL THEN NULL
        WHEN NOT list_contains($blanks, lower(trim_cell(order_cell))) THEN trim_cell(order_cell)
    END AS order_text,
    position
FROM with_time_numbers
