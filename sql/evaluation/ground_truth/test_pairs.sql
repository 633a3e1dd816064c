-- The test part's pairs, with repeats resolved as in training, and without excluded items.
-- `test_user` is the ID in the test part's type. It distinguishes the users whose ID cannot be
-- converted to the training part's type, and whose user_id is therefore NULL.
-- One row for each pair of user and item.
SELECT
    pairs.user_id AS test_user,
    pairs.trained_user AS user_id,
    pairs.trained_item AS item_id,
    pairs.rating,
    pairs.last_at
FROM pairs
ANTI JOIN excluded ON pairs.trained_item = excluded.item_id
