-- The eligible items, or users, that are similar to the requested ones.
-- An algorithm that stores only the most similar may add the rest, if cfsql_has_rules has a row.
-- It gives those an `estimate` in place of a score, and they come last.
-- One row for each request and other item or user.
SELECT
    similarities.request,
    requests.size,
    $to_key(eligible.id) AS id,
    CASE WHEN similarities.score IS NULL THEN $popular_tier ELSE similarities.tier END AS tier,
    coalesce(similarities.score, similarities.estimate, 0) AS score,
    0 AS position
FROM (FROM ($similar) UNION ALL BY NAME SELECT 0e0 AS estimate WHERE false) AS similarities
INNER JOIN cfsql_requests AS requests ON similarities.request = requests.request
INNER JOIN cfsql_eligible_items AS eligible ON similarities.idx = eligible.idx
WHERE requests.idx <> similarities.idx
