-- A result as text for CSV, with an apostrophe before each cell that a spreadsheet would evaluate
-- as a formula. COLUMNS(*) repeats the expression for each column. One row for each input row.
SELECT
    CASE
        -- Numbers and times may start with a minus sign. Any other type, such as BLOB or UNION,
        -- may hold arbitrary text.
        WHEN regexp_full_match(
            typeof(COLUMNS(*)), '[A-Z]*INT(EGER|ERVAL)?|FLOAT|DOUBLE|DECIMAL.*|DATE|TIME.*'
        ) THEN CAST(COLUMNS(*) AS VARCHAR)
        -- Many real ids start with + - or @, and must still match when read back. So only a plain
        -- formula, a function call, or a link to a program is escaped.
        WHEN regexp_matches(alias(COLUMNS(*)), '(^|_)id$')
            THEN if(
                regexp_matches(CAST(COLUMNS(*) AS VARCHAR), '(?s)^\s*(=|[+@-].*(\pL[\w.]*\s*\(|[|!]))'),
                '''', ''
            ) || CAST(COLUMNS(*) AS VARCHAR)
        ELSE if(
            regexp_matches(CAST(COLUMNS(*) AS VARCHAR), $formula_prefix)
            AND try_cast(CAST(COLUMNS(*) AS VARCHAR) AS DOUBLE) IS NULL,
            '''', ''
        ) || CAST(COLUMNS(*) AS VARCHAR)
    END
FROM cfsql_output
