-- Measures and overwrites the free space in the current database's file.

-- name: byte_counts
-- The free bytes in data blocks, plus one block as a margin, and in metadata blocks. One row.
SELECT
    (sizes.free_blocks + 1) * sizes.block_size AS block_bytes,
    (
        SELECT sum(blocks.free_blocks * sizes.block_size // blocks.total_blocks)
        FROM pragma_metadata_info() AS blocks
    ) AS metadata_bytes
FROM pragma_database_size() AS sizes
WHERE sizes.database_name = current_database()

-- name: filler
-- Incompressible numbers that occupy at least $byte_count bytes. One row for each 8 bytes.
SELECT hash(numbers.number) AS noise FROM range($byte_count // 8) AS numbers (number)
