-- Combines the members' results, by $member_weights. `tier` is the member's position, from 1.

-- name: predictions
--   predicted = Σ member weight * predicted / Σ member weight, over the members that predict
-- One row for each request that some member predicts.
SELECT
    results.request,
    round(weighted_avg(results.predicted, list_extract($member_weights, results.tier)), 9) AS predicted
FROM cfsql_member_results AS results
GROUP BY results.request

-- name: similar
--   similarity = Σ member weight * similarity, where a missing one is 0; all scales end at 1
-- One row for each request and item, or user, that some member scores.
SELECT
    results.request,
    results.idx,
    round(sum(list_extract($member_weights, results.tier) * results.score), 9) AS score
FROM cfsql_member_results AS results
GROUP BY results.request, results.idx

-- name: reasons
--   weight(rating) = Σ member weight * the rating's fraction of the member's total
-- $context_weights has the member weights for each context (see contexts.sql).
-- One row for each request and rating to which some member gives a positive weight.
WITH cfsql_portions AS (
    SELECT
        results.request,
        results.user_idx,
        results.item_idx,
        $context_weights[coalesce(contexts.context, 1)][results.tier] * results.weight
        / sum(results.weight) OVER (PARTITION BY results.request, results.tier) AS weight
    FROM cfsql_member_results AS results
    LEFT JOIN ({{ algorithms/blend/contexts.sql }}) AS contexts ON results.request = contexts.request
    WHERE results.weight > 0
)

SELECT
    portions.request,
    portions.user_idx,
    portions.item_idx,
    round(sum(portions.weight), 9) AS weight
FROM cfsql_portions AS portions
GROUP BY portions.request, portions.user_idx, portions.item_idx
