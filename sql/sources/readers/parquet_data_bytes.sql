-- The size of the column chunks that a Parquet file's footer describes. One row.
SELECT coalesce(sum(total_compressed_size), 0) AS data_bytes
FROM parquet_metadata($path)
