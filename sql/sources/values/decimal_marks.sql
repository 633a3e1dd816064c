-- Evidence of the decimal mark in a column of numbers. 3.5 and 1,234,567 prove a point;
-- 3,5 and 1.234.567 prove a comma; 1,234 and 1.234 prove nothing. A number is in `text`, or
-- in `value` if a cast has parsed it. One row.
WITH classified AS (
    SELECT
        value,
        text,
        regexp_full_match(text, '[-−(]?[1-9]\d{0,2}[.,]\d{3}[-)]?') AS is_ambiguous
    FROM (SELECT DISTINCT value, text FROM numbers)
)

SELECT
    count(*) FILTER (
        (text IS NULL AND isfinite(value) AND value % 1 <> 0)
        OR (NOT is_ambiguous AND regexp_matches(text, '^[^.]*\.\d+\)?$|,\d{2,3},\d{3}'))
    ) > 0 AS proves_point,
    count(*) FILTER (
        NOT is_ambiguous AND regexp_matches(text, '^[^,]*,\d+\)?$|\.\d{3}\.')
    ) > 0 AS proves_comma,
    min(text) FILTER (is_ambiguous AND contains(text, ',')) AS ambiguous_comma_text,
    min(text) FILTER (is_ambiguous AND contains(text, '.')) AS ambiguous_point_text,
    -- Beside 950, the number 1.234 is more likely 1234 than a fraction.
    count(*) FILTER (
        is_ambiguous IS NOT TRUE AND coalesce(value, try_cast(text AS DOUBLE)) BETWEEN 100 AND 999
    ) > 0 AS has_hundreds
FROM classified
