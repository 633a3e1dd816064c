-- Applies --exclude-item, whose values are $excluded.
-- name: filter
-- The rows of input_rows whose item is not excluded.
SELECT input_rows.*
FROM input_rows
WHERE array_length($excluded) = 0 OR NOT list_contains(model.item_list($excluded), input_rows.item_id)

-- name: unmatched
-- The values that match no item. One row for each.
SELECT excluded.item
FROM unnest($excluded) AS excluded (item)
ANTI JOIN interactions ON model.item_id(excluded.item) = interactions.item_id
ANTI JOIN attribute_rows ON model.item_id(excluded.item) = attribute_rows.item_id
