-- A delimited file, strictly and all as text: DuckDB's type inference would round a 3.5
-- or strip the zeros of a 007 after its sample, and its lenient modes silently drop fields.
-- One row for each record, without the columns of a frame's index.
SELECT COLUMNS('^c')
FROM read_csv(
    $path,
    auto_detect = FALSE,
    header = FALSE,
    hive_partitioning = FALSE,
    compression = 'none',
    delim = $delimiter,
    quote = '"',
    escape = '"',
    skip = $skip,
    columns = $columns,
    max_line_size = $max_line_bytes
)
