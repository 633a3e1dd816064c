-- Similarity by attributes: the cosine of two profiles.

-- name: items
-- One row for each request and item that shares a term with it.
SELECT
    requests.request,
    y.item_idx AS idx,
    round(sum(CAST(x.weight AS DOUBLE) * y.weight), 6) AS score
FROM cfsql_requests AS requests
INNER JOIN algorithm.profiles AS x ON requests.idx = x.item_idx
INNER JOIN algorithm.profiles AS y ON x.term_idx = y.term_idx
GROUP BY requests.request, y.item_idx

-- name: users
-- A user's profile is that of signal.sql, and is computed at query time.
-- One row for each request and user whose profile shares a term with it.
WITH cfsql_sums AS (
    SELECT
        ratings.user_idx,
        profiles.term_idx,
        sum(CAST(ratings.weight AS DOUBLE) * profiles.weight) AS weight
    FROM model.ratings AS ratings
    INNER JOIN algorithm.profiles AS profiles ON ratings.item_idx = profiles.item_idx
    WHERE ratings.weight > 0
    GROUP BY ratings.user_idx, profiles.term_idx
),

cfsql_user_profiles AS (
    SELECT
        requests.request,
        x.term_idx,
        x.weight / sqrt(sum(x.weight ^ 2) OVER (PARTITION BY requests.request)) AS weight
    FROM cfsql_requests AS requests
    INNER JOIN cfsql_sums AS x ON requests.idx = x.user_idx
),

cfsql_lengths AS (
    SELECT
        sums.user_idx,
        sqrt(sum(sums.weight ^ 2)) AS length
    FROM cfsql_sums AS sums
    GROUP BY sums.user_idx
)

SELECT
    x.request,
    y.user_idx AS idx,
    round(sum(x.weight * y.weight) / lengths.length, 6) AS score
FROM cfsql_user_profiles AS x
INNER JOIN cfsql_sums AS y ON x.term_idx = y.term_idx
INNER JOIN cfsql_lengths AS lengths ON y.user_idx = lengths.user_idx
GROUP BY x.request, y.user_idx, lengths.length
