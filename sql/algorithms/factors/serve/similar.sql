-- The similarity of two items, or of two users, is the cosine of their vectors.

-- name: all
-- One row for each request and each item, or user, where both have a vector.
SELECT
    requests.request,
    other.idx,
    CAST(array_cosine_similarity(one.factors, other.factors) AS DOUBLE) AS score
FROM cfsql_requests AS requests
INNER JOIN cfsql_vectors AS one ON requests.idx = one.idx
CROSS JOIN cfsql_vectors AS other

-- name: pairs
-- One row for each distinct pair in cfsql_pairs whose items both have a vector.
SELECT pairs.above AS request, pairs.idx, CAST(array_cosine_similarity(one.factors, other.factors) AS DOUBLE) AS score
FROM (SELECT DISTINCT pairs.above, pairs.idx FROM cfsql_pairs AS pairs) AS pairs
INNER JOIN algorithm.item_factors AS one ON pairs.above = one.item_idx
INNER JOIN algorithm.item_factors AS other ON pairs.idx = other.item_idx
