-- Macros that parse formatted numbers. They are defined only for a source that needs them.

-- name: normalize_number
-- The text of a number without spaces or apostrophes between thousands, and with a leading ASCII
-- minus for the negative forms −2, (2) and 2-.
CREATE OR REPLACE MACRO normalize_number(text) AS
regexp_replace(
    regexp_replace(replace(text, '−', '-'), '[\pZ''’](\d{3})', '\1', 'g'),
    '^\((.*)\)$|^(.*)-$',
    '-\1\2'
)

-- name: parse_number
-- Text such as 3,5 or 1,234.5 or 1.234,5 as a DOUBLE, or NULL. The mark other than decimal_mark
-- separates thousands where it stands between groups of digits: 1,234,567, or 12,34,567 in India.
CREATE OR REPLACE MACRO parse_number(text, decimal_mark) AS
try_cast(
    CASE
        WHEN decimal_mark = 'comma' AND regexp_full_match(normalize_number(text), '[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?')
            THEN replace(replace(normalize_number(text), '.', ''), ',', '.')
        WHEN
            decimal_mark = 'point'
            AND regexp_full_match(normalize_number(text), '[-+]?[1-9](\d{0,2}(,\d{3})*|\d?(,\d\d)+),\d{3}(\.\d*)?')
            THEN replace(normalize_number(text), ',', '')
        ELSE replace(normalize_number(text), ',', '.')
    END AS DOUBLE
)
