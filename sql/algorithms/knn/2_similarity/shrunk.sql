-- Shrinkage: agreeing on 3 ratings is weaker evidence than agreeing on 300.
--   shrunk = similarity * overlap / (overlap + shrinkage)
-- Stored as integer billionths, which are compact, and tie exactly in whatever order threads add.
-- One row for each two subjects that are above the threshold, for predictions or for lists.
WITH shrunk AS (
    SELECT
        pairs.subject,
        pairs.other,
        CAST(round(
            1e9 * CASE WHEN $is_explicit THEN pairs.similarity END
            * pairs.overlap / (pairs.overlap + $shrinkage)
        ) AS INTEGER) AS for_ratings,
        CAST(round(
            1e9 * CASE $lists_from WHEN 'likes' THEN pairs.cosine_of_likes ELSE pairs.similarity END
            * pairs.overlap / (pairs.overlap + $shrinkage)
        ) AS INTEGER) AS for_lists
    FROM measured AS pairs
    WHERE pairs.subject <> pairs.other
)

SELECT shrunk.*
FROM shrunk
WHERE greatest(shrunk.for_ratings, shrunk.for_lists) > $threshold_billionths
