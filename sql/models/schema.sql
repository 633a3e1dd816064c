-- Catalog queries about the top-level schema $name of the current database.

-- name: oid
-- One row if the schema exists.
SELECT schemas.oid
FROM duckdb_schemas() AS schemas
WHERE
    schemas.database_name = current_database()
    AND schemas.parent_schema_oid IS NULL
    AND lower(schemas.schema_name) = lower($name)

-- name: status
-- The preconditions of reading or writing a model there. One row.
SELECT
    bool_or(lower(databases.database_name) = lower($name)) AS is_database_name,
    any_value(databases.readonly) FILTER (databases.database_name = current_database()) AS is_read_only,
    any_value(databases.path) FILTER (databases.database_name = current_database()) AS database_path,  -- NULL in memory
    any_value(databases.type) FILTER (databases.database_name = current_database()) AS database_type,
    EXISTS (
        FROM duckdb_tables() AS tables
        SEMI JOIN ({{ models/schema.sql#oid }}) AS target ON tables.schema_oid = target.oid
        WHERE
            tables.database_name = current_database()
            AND regexp_matches(tables.table_name, '_manifest_[0-9a-f]{8}$')
    ) AS has_manifest
FROM duckdb_databases() AS databases

-- name: other_objects
-- The schema's types, sequences and nested schemas, which objects.sql omits. One row for each.
WITH objects AS (
    SELECT types.database_name, types.schema_oid FROM duckdb_types() AS types
    UNION ALL
    SELECT sequences.database_name, sequences.schema_oid FROM duckdb_sequences() AS sequences
    UNION ALL
    SELECT children.database_name, children.parent_schema_oid FROM duckdb_schemas() AS children
)

SELECT objects.schema_oid
FROM objects
SEMI JOIN ({{ models/schema.sql#oid }}) AS target ON objects.schema_oid = target.oid
WHERE objects.database_name = current_database()
