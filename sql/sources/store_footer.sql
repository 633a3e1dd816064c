-- The footer of a store's part: cfsql's metadata, as JSON, and the row count. One row.
SELECT
    (SELECT decode(value) FROM parquet_kv_metadata($path) WHERE key = 'cfsql') AS metadata,
    (SELECT num_rows FROM parquet_file_metadata($path)) AS row_count
