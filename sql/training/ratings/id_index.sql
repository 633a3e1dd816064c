-- Numbers the users, or the items, from 0. Algorithms see only these indexes, never the ids' type.
-- name: new
-- In id order. One row for each id with a rating or attributes, and each user with a rejected item.
WITH ids AS (
    SELECT rated.id
    FROM rated
    WHERE $explicit OR rated.rating > 0 OR ($is_user AND rated.is_rejected)
    UNION
    SELECT attribute_rows.id FROM attribute_rows
)

SELECT
    CAST(row_number() OVER (ORDER BY ids.id ASC) - 1 AS INTEGER) AS idx,
    ids.id
FROM ids

-- name: appended
-- In an update, old ids retain their indexes, and new ones follow in id order. One row for each id.
SELECT old_index.idx, old_index.id FROM old_index
UNION ALL
SELECT
    CAST((SELECT count(*) FROM old_index) + row_number() OVER (ORDER BY ids.id ASC) - 1 AS INTEGER) AS idx,
    ids.id
FROM ids
ANTI JOIN old_index ON ids.id = old_index.id

-- name: identity
-- A catalog of $count items, whose ids equal their indexes. One row for each item.
SELECT CAST(numbers.range AS INTEGER) AS item_id FROM range($count) AS numbers
