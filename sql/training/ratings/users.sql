-- Each user's bias, for the baseline prediction that every model falls back on.
--   bias(u) = sum(rating - mean - bias(i)) / (count + 5)
-- One row for each user.
WITH totals AS (
    SELECT
        ratings.user_idx,
        count(*) AS ratings,
        sum(ratings.rating - $mean_rating - items.bias) / (count(*) + 5) AS bias
    FROM ratings
    INNER JOIN items ON ratings.item_idx = items.item_idx
    GROUP BY ratings.user_idx
)

SELECT
    user_index.idx AS user_idx,
    user_index.id AS user_id,
    coalesce(totals.ratings, 0) AS ratings,
    coalesce(round(totals.bias, 9), 0) AS bias,
    -- A user with only dislikes or returns has an index only so that lists exclude those items.
    totals.ratings IS NOT NULL OR attribute_rows.user_id IS NOT NULL AS is_public
FROM user_index
LEFT JOIN totals ON user_index.idx = totals.user_idx
LEFT JOIN attribute_rows ON user_index.id = attribute_rows.user_id
ORDER BY user_index.idx ASC
