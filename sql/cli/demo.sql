-- The tables that `cfsql demo` prints. One row for each rank.

-- name: known_user
-- The highest-rated films of $user beside their recommendations.
WITH top_rated AS (
    SELECT
        row_number() OVER (ORDER BY ratings.rating DESC, items.popularity DESC, items.title ASC) AS rank,
        items.title
    FROM movies.ratings AS ratings
    INNER JOIN movies.items AS items ON ratings.item_id = items.item_id
    WHERE ratings.user_id = $user
)

SELECT recommendations.rank, top_rated.title AS favourite, items.title AS recommended
FROM movies.recommend($user) AS recommendations
INNER JOIN movies.items AS items ON recommendations.item_id = items.item_id
LEFT JOIN top_rated ON recommendations.rank = top_rated.rank
ORDER BY recommendations.rank ASC

-- name: anonymous_user
-- The recommendations after the clicks in $recent.
SELECT items.title
FROM movies.recommend(NULL, n := 5, recent := $recent) AS recommendations
INNER JOIN movies.items AS items ON recommendations.item_id = items.item_id
ORDER BY recommendations.rank ASC
