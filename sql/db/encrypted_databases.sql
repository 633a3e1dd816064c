-- The encrypted databases that are attached. is_used marks the one that holds the model $name: the
-- database of that name, or else the current one. One row for each.
SELECT
    databases.database_name,
    databases.database_name = coalesce(
        (SELECT named.database_name FROM duckdb_databases() AS named WHERE named.database_name = $name),
        current_database()
    ) AS is_used
FROM duckdb_databases() AS databases
WHERE databases.encrypted
ORDER BY databases.database_name ASC
