-- The user vectors of dense features.

-- name: stored
-- One row for each request whose user has a stored vector.
SELECT requests.request, stored.factors
FROM cfsql_requests AS requests
INNER JOIN $stored AS stored ON requests.user_idx = stored.user_idx

-- name: sums
-- The vectors of one signal's features, which need no solver. fold_in(j) is the vector of a user who
-- has the item j alone.
--   vector = the stored vector, if any, for the first feature only, + Σ weight(j) * fold_in(j)
-- Features are rows, so that the formula is bound once. One row for each request and feature that has a term.
SELECT
    terms.request,
    terms.feature,
    list_reduce(
        list(list_transform(terms.factors, lambda cfsql_x: cfsql_x * terms.weight)),
        lambda cfsql_sum, cfsql_term: list_transform(cfsql_sum, lambda cfsql_x, cfsql_i: cfsql_x + cfsql_term[cfsql_i])
    ) AS vector
FROM ($terms) AS terms
GROUP BY terms.request, terms.feature

-- name: stored_terms
-- One row for each request whose user has a stored vector.
SELECT requests.request, $first_feature AS feature, stored.factors, 1e0 AS weight
FROM cfsql_requests AS requests
INNER JOIN $stored AS stored ON requests.user_idx = stored.user_idx

-- name: fold_in_terms
-- One row for each request, feature and item that has a weight in it.
SELECT users.request, users.feature, fold_in.factors, users.weight
FROM (SELECT users.request, users.key, unnest($features) AS feature, unnest([$weights]) AS weight FROM ($users) AS users) AS users
INNER JOIN $fold_in AS fold_in ON users.key = fold_in.item_idx
WHERE users.weight > 0

-- name: quantized
-- The rows of $sums, rounded as stored vectors are.
SELECT sums.request, sums.feature, model.quantize(sums.vector) AS vector FROM ($sums) AS sums

-- name: column
-- One feature's vector. NULL if it has no term.
CAST(any_value(sums.vector) FILTER (sums.feature = $feature) AS $vector_type) AS $column

-- name: vectors
-- One row for each request that has a term, with a vector for each dense feature.
SELECT sums.request, $vector_columns FROM ($sums) AS sums GROUP BY sums.request

-- name: one_vector
-- Replaces #vectors, without its aggregation, if there is only one dense feature.
SELECT sums.request, CAST(sums.vector AS $vector_type) AS $column FROM ($sums) AS sums
