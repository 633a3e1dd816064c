-- Compares users' histories regardless of their ids.
-- name: sketches
-- A MinHash sketch of each history: the five smallest hashes of its item ids, which a few more
-- items seldom change. One row for each user with at least three items.
SELECT ratings.user_idx, hash(min(hash(CAST(items.item_id AS VARCHAR)), 5)) AS sketch
FROM model.ratings AS ratings
INNER JOIN model.items AS items ON ratings.item_idx = items.item_idx
GROUP BY ratings.user_idx
HAVING count(*) >= 3

-- name: comparison
-- Whether most of the old model's histories are in the new one, under any user id. A sketch that
-- several old users share would also match by chance, so it counts as missing. One row.
WITH sketches AS (
    SELECT old_sketches.sketch, count(*) AS user_count FROM old_sketches GROUP BY old_sketches.sketch
)

SELECT coalesce(
    2 * count(*) FILTER (sketches.user_count = 1 AND sketches.sketch IN (SELECT new_sketches.sketch FROM new_sketches)) > sum(sketches.user_count),
    false
) AS has_same_histories
FROM sketches
