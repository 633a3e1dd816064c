-- The files that DuckDB has opened since enable_logging was called. One row for each.
SELECT DISTINCT logs.path
FROM duckdb_logs_parsed('FileSystem') AS logs
WHERE logs.op = 'OPEN'
