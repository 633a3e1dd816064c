-- The stored table model.item_rows: all that scoring reads of an item.

-- name: base
-- The columns that every model has. One row for each item.
SELECT items.item_idx, items.item_id, items.popularity FROM model.items AS items

-- name: join
-- The rows of $items, with the other columns of $columns. One row for each item.
SELECT * FROM ($items) AS items LEFT JOIN ($columns) AS item_columns USING (item_idx)

-- name: sorted
-- One row for each item.
FROM ($items) AS items
ORDER BY items.item_idx ASC
