-- The tables of format 2, from those of format 1.

-- name: rejected
-- The lists of format 1 exclude no returned item. No rows.
SELECT 0 AS user_idx, 0 AS item_idx WHERE false

-- name: ratings
-- In format 1 every rated item is seen. One row for each pair.
SELECT ratings.*, true AS seen FROM model.ratings AS ratings

-- name: users
-- In format 1 every user who has an index is in the views. One row for each.
SELECT users.*, true AS is_public FROM model.users AS users
