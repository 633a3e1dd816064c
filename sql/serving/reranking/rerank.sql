-- Applies `boost`, `cap_by` and `diversity` to a call's candidates.

-- name: if_requested
-- cfsql_candidates, re-ranked if the call has one of those arguments. One row for each candidate that remains.
WITH cfsql_reranked AS (FROM model.rerank('cfsql_candidates', n, boost, cap_by, cap, diversity, $has_all_candidates, $user_requests_table, $promoted_table))

FROM query_table(CASE WHEN model.has_reranking(boost, cap_by, cap, diversity) THEN 'cfsql_reranked' ELSE 'cfsql_candidates' END)

-- name: macro
-- The macro model.rerank. It takes the name of a table of candidates, as recommend_for takes that of
-- its users. Unless `has_all_candidates`, the table has only the best ones. `user_requests_table`
-- has request and user_id, and `promoted_table` is item_filter.sql#promoted. Either may be NULL.
-- One row for each candidate that remains, with its new position.
WITH cfsql_input_candidates AS NOT MATERIALIZED (FROM query_table(candidates_table)),

cfsql_no_requests AS (SELECT 0 AS request, model.user_id(NULL) AS user_id WHERE false),

cfsql_no_promotion AS (SELECT model.item_id(NULL) AS id, 0e0 AS fraction WHERE false),

cfsql_factors AS MATERIALIZED ({{ serving/reranking/boosts.sql }}),

cfsql_item_rules AS MATERIALIZED ({{ serving/reranking/item_rules.sql }}),

cfsql_boosted AS ({{ serving/reranking/boosted.sql }}),

cfsql_capped AS ({{ serving/reranking/capped.sql#items }}),

cfsql_diversified AS ({{ serving/reranking/diversified.sql }})

SELECT ranked.request, ranked.size, ranked.id, ranked.tier, ranked.score, ranked.position
FROM query_table(CASE WHEN diversity > 0 THEN 'cfsql_diversified' ELSE 'cfsql_capped' END) AS ranked
