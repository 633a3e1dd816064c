-- Evidence of the order of day and month in dates such as 01/02/2024: over 12 is a day. One row.
WITH dates AS (
    SELECT
        min(text) AS example,
        regexp_extract(
            text, '^(\d\d?)([-/.])(\d\d?)[-/.](\d+)', ['first', 'mark', 'second', 'year']
        ) AS fields
    FROM texts
    WHERE text IS NOT NULL
    GROUP BY fields
),

numbers AS (
    SELECT
        example,
        fields.mark,
        fields.year,
        try_cast(fields.first AS INTEGER) AS first_number,
        try_cast(fields.second AS INTEGER) AS second_number
    FROM dates
    WHERE fields.mark <> ''
)

SELECT
    list(DISTINCT mark ORDER BY mark ASC) AS marks,
    bool_or(first_number > 12) AS day_first,
    bool_or(second_number > 12) AS month_first,
    bool_or(length(year) > 2) AS has_long_years,
    min(example) FILTER (
        first_number <> second_number AND greatest(first_number, second_number) <= 12
    ) AS ambiguous_text
FROM numbers
