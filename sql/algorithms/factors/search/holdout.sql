-- The sample, after it is split. Lists are scored for the validation users, a $user_fraction of all.

-- name: ratings
-- One row for each training rating and each held-out rating, in index order.
SELECT
    folds.user_idx,
    folds.item_idx,
    folds.rating,
    folds.weight,
    -- A repeat after the cutoff would leak the future.
    if(folds.last_at >= $cutoff, folds.first_at, folds.last_at) AS last_at,
    folds.fold = 1 AS held_out,
    folds.user_random_key < $user_fraction AS is_validation_user
FROM folds
WHERE folds.fold >= 0
ORDER BY folds.user_idx ASC, folds.item_idx ASC

-- name: histories
-- One row for each training rating of the users who have a relevant item, by user.
SELECT ratings.user_idx, ratings.item_idx, ratings.weight
FROM trial_ratings AS ratings
SEMI JOIN relevant_items ON ratings.user_idx = relevant_items.user_key
WHERE NOT ratings.held_out
ORDER BY ratings.user_idx ASC
