-- The score of content: the cosine of a user's profile and an item's, plus a prior.

-- name: item_profiles
-- The items' profiles, as the model stores them. One row for each item and term.
SELECT profiles.idx AS item_idx, profiles.term_idx, profiles.weight, items.ratings > 0 AS is_rated
FROM item_profiles AS profiles
INNER JOIN items ON profiles.idx = items.item_idx
ORDER BY profiles.idx ASC, profiles.term_idx ASC

-- name: links_by_class
-- The items' side of two features: one for the items with ratings, and one for those without.
-- One row for each item and term.
SELECT
    profiles.term_idx AS key,
    profiles.item_idx,
    CASE WHEN profiles.is_rated THEN profiles.weight END AS weight,
    CASE WHEN NOT profiles.is_rated THEN profiles.weight END AS unrated_weight
FROM algorithm.profiles AS profiles

-- name: user_profiles
--   profile(u) = sum of weight(j) * profile(j) over the liked items j, scaled to length 1
-- One row for each request and term.
WITH cfsql_term_sums AS (
    SELECT
        history.request,
        profiles.term_idx,
        sum(CAST(history.weight AS DOUBLE) * profiles.weight) AS weight
    FROM cfsql_history AS history
    INNER JOIN algorithm.profiles AS profiles ON history.item_idx = profiles.item_idx
    WHERE history.weight > 0
    GROUP BY history.request, profiles.term_idx
)

SELECT
    sums.request,
    sums.term_idx AS key,
    sums.weight / sqrt(sum(sums.weight ^ 2) OVER (PARTITION BY sums.request)) AS weight
FROM cfsql_term_sums AS sums

-- name: prior
-- One row for each item. Popularity, scaled below 1e-6, breaks ties between equal profiles.
SELECT items.item_idx, 1e-6 * items.popularity / (items.popularity + 10) AS content_prior
FROM model.items AS items
