-- Proportional to the probability that a user returns, times that of choosing this item.
-- The 0.2 gives a user with no affinity a nonzero score.
--   score = activity * (affinity / the mean affinity + 0.2)
-- Rounded to a FLOAT, because threads add in any order. One row for each user whom `seen` admits.
SELECT
    requests.request,
    requests.size,
    model.user_key(users.user_id) AS id,
    1 AS tier,
    CAST(CAST(known.activity * (coalesce(known.affinity / nullif(known.mean_affinity, 0), 0) + 0.2e0) AS FLOAT) AS DOUBLE) AS score,
    0 AS position
FROM (SELECT model.must_be_seen(seen) AS cfsql_must_be_seen) AS arguments
CROSS JOIN cfsql_requests AS requests
CROSS JOIN (
    SELECT known.*, avg(known.affinity) FILTER (NOT known.has_seen) OVER () AS mean_affinity FROM cfsql_users AS known
) AS known
INNER JOIN model.users AS users ON known.user_idx = users.user_idx
LEFT JOIN model.rejected AS rejected ON known.user_idx = rejected.user_idx AND requests.idx = rejected.item_idx
WHERE CASE arguments.cfsql_must_be_seen
    WHEN true THEN known.has_seen
    WHEN false THEN NOT known.has_seen AND rejected.user_idx IS NULL
    ELSE true
END
