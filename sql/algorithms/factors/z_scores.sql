-- The targets of the rating vectors. One row for each rating.
--   z = (rating - mean) / standard deviation
SELECT
    ratings.user_idx,
    ratings.item_idx,
    CAST(coalesce((ratings.rating - $mean_rating) / nullif($rating_spread, 0), 0) AS FLOAT) AS z
FROM ratings
