-- The ratings, as the cells of a sparse matrix. Only this file distinguishes the two methods:
-- user-knn compares users (the subjects) by the items that they rated (their features), and
-- item-knn compares items by the users who rated them.
-- Implicit feedback has no rating, so its weight, a damped count, is used instead.
-- One row for each rating.
SELECT
    CASE WHEN $by_user THEN ratings.user_idx ELSE ratings.item_idx END AS subject,
    CASE WHEN $by_user THEN ratings.item_idx ELSE ratings.user_idx END AS feature,
    CASE WHEN $is_explicit THEN ratings.rating ELSE CAST(ratings.weight AS DOUBLE) END AS rating,
    CAST(ratings.weight AS DOUBLE) AS weight
FROM ratings
