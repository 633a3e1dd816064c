-- A boost divides an item's rank, so it means the same on any scale of scores.
--   position = rank / (the item's boost * the user's boost of it), and a boost of 0 removes the item
-- Unless `has_all_candidates`, only those remain that no omitted item could overtake, even with
-- the greatest boost. One row for each candidate that remains.
SELECT
    candidates.request, candidates.size, candidates.id, candidates.tier, candidates.score,
    rules.category, rules.cap, rules.has_diversity,
    rules.factor * coalesce(personal.factor, 1) AS total_factor,
    row_number() OVER (
        PARTITION BY candidates.request ORDER BY candidates.tier ASC, candidates.score DESC, candidates.id ASC
    ) AS rank,
    CASE WHEN candidates.tier < 0 THEN candidates.tier ELSE rank / total_factor END AS position
FROM cfsql_input_candidates AS candidates
INNER JOIN cfsql_item_rules AS rules ON candidates.id = rules.id
LEFT JOIN (
    SELECT requests.request, factors.id, factors.factor
    FROM query_table(coalesce(user_requests_table, 'cfsql_no_requests')) AS requests
    INNER JOIN cfsql_factors AS factors ON model.user_key(requests.user_id) = factors.user_key
) AS personal ON candidates.request = personal.request AND candidates.id = personal.id
WHERE total_factor > 0
QUALIFY has_all_candidates OR candidates.tier < 0 OR rank / total_factor < (count(*) OVER (PARTITION BY candidates.request) + 1)
    / (SELECT max(rules.factor) FROM cfsql_item_rules AS rules)
    / (SELECT greatest(max(factors.factor), 1) FROM cfsql_factors AS factors WHERE factors.is_personal)
