-- The previous model's users, and the new ones of user_index, who have no ratings. `user_ids` has the
-- users with attributes, who are public. The columns are those of sql/training/ratings/users.sql.
-- One row for each user.
SELECT
    user_index.idx AS user_idx,
    user_index.id AS user_id,
    coalesce(old_users.ratings, 0) AS ratings,
    coalesce(old_users.bias, 0) AS bias,
    old_users.is_public IS TRUE OR user_ids.id IS NOT NULL AS is_public
FROM user_index
LEFT JOIN old_users ON user_index.idx = old_users.user_idx
LEFT JOIN user_ids ON user_index.id = user_ids.id
ORDER BY user_index.idx ASC
