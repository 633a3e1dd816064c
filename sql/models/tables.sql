-- The metadata of a model's tables. One row for each table.

-- name: definitions
-- The tables that end in $suffix, in the attached file or the current database's schema $name.
-- `definition` is the parenthesized list of columns, the only source of their collations.
SELECT
    tables.table_name,
    regexp_extract(tables.sql, '(?s)' || tables.table_name || '(\(.*\));$', 1) AS definition
FROM duckdb_tables() AS tables
INNER JOIN duckdb_schemas() AS schemas
    ON tables.database_oid = schemas.database_oid AND tables.schema_oid = schemas.oid
WHERE
    ends_with(tables.table_name, $suffix)
    AND schemas.parent_schema_oid IS NULL
    AND (
        tables.database_name = $name
        OR (
            tables.database_name = current_database()
            AND lower(tables.schema_name) = lower($name)
        )
    )

-- name: comments
SELECT tables.comment FROM duckdb_tables() AS tables WHERE tables.database_name = $database
