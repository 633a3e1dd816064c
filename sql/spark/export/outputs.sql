-- The directories that --output-parquet writes for every algorithm.

-- name: recommendations
-- The result of block_lists.sql, with IDs. One row for each user and rank.
SELECT
    users.user_id,
    items.item_id,
    lists.rank,
    lists.score,
    CASE lists.tier WHEN 1 THEN $method ELSE 'popular' END AS method
FROM lists
INNER JOIN users ON lists.request = users.user_idx
INNER JOIN items ON lists.id = items.item_idx

-- name: info
-- One row: what was trained, and the constants that turn rating factors into a rating.
--   predicted = mean_rating + rating_spread * p(u) · q(i)
SELECT
    $algorithm AS algorithm,
    $options AS options,
    $feedback AS feedback,
    $user_count - $hidden_user_count AS users,
    $item_count AS items,
    $rating_count AS ratings,
    $mean_rating AS mean_rating,
    $rating_spread AS rating_spread,
    $lowest_rating AS lowest_rating,
    $highest_rating AS highest_rating
