-- Turns the embedding column number $field into rows of `terms`. As a number's terms are its nearest
-- knots, a vector's are its nearest k-means centroids, which cfsql/algorithms/content/embeddings.py finds.
-- Near vectors then share terms, and profiles stay sparse and non-negative.

-- name: width
-- The usual length of the vectors. One row.
SELECT mode(len(attribute.value) ORDER BY attribute.idx ASC) AS width
FROM attribute
WHERE len(attribute.value) > 0

-- name: vectors
-- The vectors that have a direction. Those of a model in an earlier format were not validated, so the
-- invalid ones are skipped. One row for each.
WITH typed AS (
    SELECT attribute.idx, try_cast(attribute.value AS FLOAT[]) AS vector
    FROM attribute
    WHERE len(attribute.value) = $width
)

SELECT typed.idx, typed.vector
FROM typed
WHERE
    CASE WHEN list_count(typed.vector) = $width THEN list_inner_product(typed.vector, typed.vector) END
    BETWEEN 1e-30 AND 1e30

-- name: terms
-- nearest_centroids has the $term_count + 1 nearest centroids of each vector, and their cosines.
--   frequency = (cosine - the cosine of the last of those, or 0 if that is negative)²
-- profiles.sql takes the root, so a weight falls linearly to 0 where a centroid stops being a term.
-- One row for each vector and centroid with a positive weight.
WITH margins AS (
    SELECT
        nearest.idx,
        unnest(nearest.centroids) AS centroid,
        unnest(nearest.cosines) - greatest(nearest.cosines[$term_count + 1], 0) AS margin
    FROM nearest_centroids AS nearest
)

SELECT
    margins.idx,
    $field AS field,
    CAST(margins.centroid AS VARCHAR) AS term,
    true AS is_knot,
    CAST(margins.margin AS DOUBLE) ^ 2 AS frequency
FROM margins
WHERE margins.margin > 0
