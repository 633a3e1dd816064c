-- Which held-out pairs are relevant, and so count as hits in a list.

-- name: threshold
-- The lowest relevant rating: the start of the scale's top quarter.
--   threshold = low + 0.75 (high - low), which is 4 on a scale of 1 to 5
-- A scale starts at 1 or below. The 0.1% of ratings at each end may be input errors. One row.
WITH scale AS (
    SELECT
        least(quantile_disc(rated.rating, 0.001), 1) AS low,
        quantile_disc(rated.rating, 0.999) AS high
    FROM rated
)

SELECT round(scale.low + 0.75 * (scale.high - scale.low), 9) AS threshold
FROM scale

-- name: pairs
-- The rows of test_pairs(user_id, item_id, rating) that are rated $threshold or more, if it is set,
-- and that $seen allows in a list, by histories(user_id, item_id, seen). An item that is not in the
-- training part remains, as a miss.
SELECT test_pairs.*
FROM test_pairs
LEFT JOIN histories
    ON test_pairs.user_id = histories.user_id AND test_pairs.item_id = histories.item_id
WHERE
    coalesce(test_pairs.rating >= $threshold, true)
    AND ($seen = 'include' OR coalesce(histories.seen, false) = ($seen = 'only'))
