-- The format of each text column's distinct values. raw_rows.cells has a cell for each of
-- $column_indexes. A number may have a currency and marks between its digits. A code with a leading
-- zero is not a number, nor is one too long for a DOUBLE. One row for each column that has a value.
WITH texts AS (
    SELECT DISTINCT column_index, text, list_contains($blanks, lower(text)) AS is_blank
    FROM (SELECT unnest($column_indexes) AS column_index, unnest(raw_rows.cells) AS text FROM raw_rows)
),

stripped AS (
    SELECT
        column_index,
        text,
        -- Searching for a currency is slow, so only texts that may be prices are searched.
        CASE WHEN regexp_full_match(text, '\D{0,6}\d[\d\PL]*.{0,6}') THEN regexp_replace(text, $currency_pattern, '\1') END AS number
    FROM texts
    WHERE NOT is_blank
),

classified AS (
    SELECT
        column_index,
        text,
        number,
        regexp_full_match(number, '[-−(]?(0|[1-9]\d{0,14}|\.\d+)([.,''’\pZ]\d+)*([eE][-+]\d\d?)?\)?|[\d.,]+[.,]\d+-')
        AND len(regexp_replace(number, '[.,]\d*$|\D', '', 'g')) <= 18
        AND starts_with(number, '(') = ends_with(number, ')') AS is_number
    FROM stripped
)

SELECT
    column_index,
    count(*) AS value_count,
    column_index IN (SELECT texts.column_index FROM texts WHERE texts.is_blank) AS has_blank_texts,
    bool_and(regexp_full_match(text, '0|-?[1-9]\d{0,17}')) AS all_integers,
    bool_and(regexp_full_match(text, '[-\d.eE+]+')) AS all_unformatted,
    -- A point that cannot separate thousands.
    bool_or(regexp_matches(text, '\.(\d\d?|\d{4,})$|^-?0\.')) AS has_decimal_point,
    bool_and(try_cast(text AS DOUBLE) IS NOT NULL) FILTER (is_number) AS is_castable,
    count(*) FILTER (is_number) AS number_count,
    min(text) FILTER (is_number IS NOT TRUE) AS non_number,
    list_sort(list(DISTINCT regexp_replace(text, '[-−\d.,''’()\pZ]', '', 'g')) FILTER (
        is_number AND number <> text
    )) AS currencies,
    min(text) FILTER (is_number AND number <> text) AS currency_example,
    bool_and(regexp_matches(text, '^(\w{3}, )?\w{1,9}[-/. ]\w{1,9}[-/., ]+\d\d')) AS may_be_dates
FROM classified
GROUP BY column_index
