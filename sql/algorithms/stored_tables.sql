-- The tables that the algorithm $owner stored in the model $build_tag, in the attached $database.
-- One row for each, with the name that the algorithm gave it.
WITH affixes AS (
    SELECT 'cfsql_' || replace($owner, '-', '_') || '_' AS prefix, '_' || $build_tag AS suffix
)

SELECT tables.table_name[length(affixes.prefix) + 1:-length(affixes.suffix) - 1] AS name
FROM duckdb_tables() AS tables
CROSS JOIN affixes
WHERE
    tables.database_name = $database
    AND starts_with(tables.table_name, affixes.prefix)
    AND ends_with(tables.table_name, affixes.suffix)
ORDER BY name ASC
