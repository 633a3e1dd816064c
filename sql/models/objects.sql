-- The tables, views and macros of $database. One row for each. schema_name is empty for an object
-- of a nested schema, so that finance.m.info is not mistaken for m.info.
-- Macros take twenty times as long to list as the rest, and are listed only if $include_macros.
WITH nested_schemas AS (
    SELECT schemas.oid FROM duckdb_schemas() AS schemas WHERE schemas.parent_schema_oid IS NOT NULL
),

objects AS (
    SELECT tables.schema_oid, tables.schema_name, tables.table_name AS name, 'TABLE' AS object_type
    FROM duckdb_tables() AS tables
    WHERE tables.database_name = $database
    UNION ALL
    SELECT views.schema_oid, views.schema_name, views.view_name AS name, 'VIEW' AS object_type
    FROM duckdb_views() AS views
    WHERE views.database_name = $database AND NOT views.internal
    UNION ALL
    -- duckdb_functions() has no schema_oid, but a macro depends on its schema if that is nested.
    SELECT DISTINCT
        dependencies.objid AS schema_oid,
        functions.schema_name,
        functions.function_name AS name,
        CASE functions.function_type WHEN 'macro' THEN 'MACRO' ELSE 'MACRO TABLE' END AS object_type
    FROM duckdb_functions() AS functions
    LEFT JOIN duckdb_dependencies() AS dependencies
        ON functions.function_oid = dependencies.refobjid
        AND dependencies.objid IN (FROM nested_schemas)
    WHERE $include_macros AND functions.database_name = $database AND NOT functions.internal
)

SELECT
    if(nested_schemas.oid IS NULL, objects.schema_name, '') AS schema_name,
    objects.name,
    objects.object_type
FROM objects
LEFT JOIN nested_schemas ON objects.schema_oid = nested_schemas.oid
