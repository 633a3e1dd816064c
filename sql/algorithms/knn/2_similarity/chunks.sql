-- Bounds the memory of the self-join in overlaps.sql: it runs for one chunk of subjects at a time,
-- $start <= subject < $stop. Similarity is symmetric, which halves the work: `pair_cache` has the
-- results of the chunks since $cache_start, and this chunk reads them transposed.

-- name: boundaries
-- Splits the subjects into ranges with at most about $max_pair_count overlaps each.
-- One row: an unordered list of each chunk's [start, pair_count].
WITH sizes AS (
    SELECT buckets.feature, count(*) AS size FROM buckets GROUP BY buckets.feature
),

subject_costs AS (
    SELECT
        buckets.subject,
        least(sum(sizes.size), $subject_count) AS pair_count
    FROM buckets
    INNER JOIN sizes ON buckets.feature = sizes.feature
    GROUP BY buckets.subject
),

assigned AS (
    SELECT
        subject_costs.*,
        floor(sum(subject_costs.pair_count) OVER (ORDER BY subject_costs.subject ASC) / $max_pair_count)
            AS chunk
    FROM subject_costs
),

chunks AS (
    SELECT
        CAST(min(assigned.subject) AS BIGINT) AS start_subject,
        CAST(sum(assigned.pair_count) AS BIGINT) AS pair_count
    FROM assigned
    GROUP BY assigned.chunk
)

SELECT list([chunks.start_subject, chunks.pair_count]) AS chunks FROM chunks

-- name: uncached_pairs
-- One row for each overlap of at least $min_overlap of a subject in the chunk that is not cached.
SELECT pairs.*
FROM all_pairs AS pairs
WHERE
    pairs.subject >= $start AND pairs.subject < $stop
    AND (pairs.other < $cache_start OR pairs.other >= $start)
    AND pairs.overlap >= $min_overlap

-- name: similarities
-- One row for each subject of the chunk and each subject that `pair_cache` pairs with it.
SELECT pairs.subject, pairs.other, pairs.for_ratings, pairs.for_lists
FROM pair_cache AS pairs
WHERE pairs.subject >= $start
UNION ALL
SELECT pairs.other AS subject, pairs.subject AS other, pairs.for_ratings, pairs.for_lists
FROM pair_cache AS pairs
WHERE pairs.subject < $start AND pairs.other >= $start AND pairs.other < $stop
