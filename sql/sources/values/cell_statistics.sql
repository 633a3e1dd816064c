-- Which cells still need parsing, and an estimate of the rows with a placeholder ID. One row.
WITH flagged AS (
    SELECT
        *,
        -- Placeholders that matter in a large table have hundreds of rows, so a sample finds them.
        -- The stride is prime, so that it does not follow a pattern in the rows.
        CASE WHEN position < 100000 THEN 1 WHEN position % 13 = 0 THEN 13 ELSE 0 END AS sample_weight,
        -- The tests on numbers are a cheap superset of $placeholder_pattern.
        CASE
            WHEN sample_weight = 0 THEN FALSE
            WHEN user_text IS NOT NULL OR typeof(user_value) IN ('VARCHAR', 'UUID')
                THEN regexp_full_match(coalesce(user_text, CAST(user_value AS VARCHAR)), $placeholder_pattern)
            ELSE try_cast(user_value AS BIGINT) IN (0, -1) OR try_cast(user_value AS BIGINT) % 10000 = 9999
        END AS user_may_be_placeholder,
        CASE
            WHEN sample_weight = 0 THEN FALSE
            WHEN item_text IS NOT NULL OR typeof(item_value) IN ('VARCHAR', 'UUID')
                THEN regexp_full_match(coalesce(item_text, CAST(item_value AS VARCHAR)), $placeholder_pattern)
            ELSE try_cast(item_value AS BIGINT) IN (0, -1) OR try_cast(item_value AS BIGINT) % 10000 = 9999
        END AS item_may_be_placeholder
    FROM cells
)

SELECT
    count(*) AS row_count,
    count(*) FILTER (rating_text IS NOT NULL OR isfinite(rating_value)) AS rating_count,
    count(user_text) AS user_text_count,
    count(item_text) AS item_text_count,
    count(rating_text) AS rating_text_count,
    count(time_text) AS time_text_count,
    coalesce(sum(sample_weight) FILTER (user_may_be_placeholder), 0) AS user_placeholder_count,
    coalesce(sum(sample_weight) FILTER (item_may_be_placeholder), 0) AS item_placeholder_count,
    bool_or(contains(user_text, 'e+') OR suffix(user_text, '.0')) AS has_float_user_text,
    bool_or(contains(item_text, 'e+') OR suffix(item_text, '.0')) AS has_float_item_text,
    bool_or(NOT $is_typed AND rating_value <> trunc(rating_value)) AS has_decimal_points,
    -- 0 is the same in every unit.
    coalesce(min(time_number) FILTER (isfinite(time_number) AND time_number <> 0), 0) AS min_time,
    max(time_number) FILTER (isfinite(time_number)) AS max_time
FROM flagged
