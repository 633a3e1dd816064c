-- Macros that clean and parse the text of cells. Every workspace defines them.

-- name: trim_cell
-- A cell without the whitespace around it. NULL if it is blank, or is a database dump's NULL.
CREATE OR REPLACE MACRO trim_cell(cell) AS
CASE
    WHEN cell IN ('NULL', '\N') THEN NULL
    -- Few cells start or end with anything but a letter or a digit, and trimming is slow.
    WHEN cell >= '!' AND cell < '~' AND NOT suffix(cell, ' ') AND NOT suffix(cell, chr(160))
        THEN cell
    ELSE nullif(trim(cell, ' ' || chr(9) || chr(10) || chr(13) || chr(160)), '')
END

-- name: filter_integer_text
-- The text if it is an integer, and else NULL: 17850, 17850.0, or 1e+05 as R and NumPy write it.
-- A cast alone would round 7.5, and strip the zeros of the code 007.
CREATE OR REPLACE MACRO filter_integer_text(text) AS
CASE
    WHEN regexp_full_match(text, '(0|-?[1-9]\d*)(\.0+)?|\d(\.\d+)?e\+\d\d') AND try_cast(text AS DOUBLE) % 1 = 0
        THEN text
END

-- name: parse_time
-- Text as a UTC timestamp, or NULL. ISO 8601 comes first, unless the user set `formats`
-- (is_explicit); then the first format that fits. A year before 1000 is a short year, misread by %Y.
CREATE OR REPLACE MACRO parse_time(text, formats, is_explicit) AS
coalesce(
    CASE
        WHEN NOT is_explicit AND text LIKE '____-__-__%'
            THEN CAST(
                -- Go puts the zone's name after the offset.
                try_cast(regexp_replace(text, ' ([-+][\d:]+)( [-+A-Z].*)?$', '\1') AS TIMESTAMPTZ)
                AS TIMESTAMP
            )
    END,
    nullif(
        greatest(
            CAST(try_strptime(if(is_explicit, text, replace(text, ',', '')), formats) AS TIMESTAMP),
            TIMESTAMP '1000-01-01'
        ),
        TIMESTAMP '1000-01-01'
    ),
    -- Separate, because with a zone among the formats February 30 would parse as a day in March.
    CAST(try_strptime(text, '%a %b %d %H:%M:%S %z %Y') AS TIMESTAMP),
    -- RFC 2822, as in RSS: the local time, less the offset. Only otherwise unparsed texts get here.
    try_strptime(
        regexp_extract(
            text, '^(?:\w{3}, *)?(\d\d? \w{3} (?:[12]\d)?\d\d [\d:]+) (?:[-+]\d\d[0-5]\d(?: \(.*\))?|GMT|UTC?|Z|[ECMP][SD]T)$', 1
        ),
        ['%d %b %y %H:%M:%S', '%d %b %Y %H:%M:%S', '%d %b %y %H:%M', '%d %b %Y %H:%M']
    ) - to_minutes(coalesce(
        60 * try_cast(regexp_extract(text, ' ([-+]\d\d)', 1) AS INTEGER)
        + try_cast(regexp_replace(text, '.* ([-+])\d\d(\d\d).*', '\1\2') AS INTEGER),
        -60 * (4 + list_position(['E', 'C', 'M', 'P'], text[-3]) - CAST(text[-2] = 'D' AS INTEGER)),
        0
    ))
)
