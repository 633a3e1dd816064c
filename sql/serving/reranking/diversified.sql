-- Demotes an item that is similar to one above it, as maximal marginal relevance does.
--   redundancy = the greatest similarity of an item above to this one
--   position = (1 - diversity) * rank + diversity * rank by redundancy
-- Ranks make it the same on any algorithm's scale. One row for each item of a pool.
WITH cfsql_pool AS MATERIALIZED ({{ serving/reranking/pool.sql }}),

cfsql_pairs AS NOT MATERIALIZED (
    SELECT below.request, below.pool_rank, above.idx AS above, below.idx
    FROM cfsql_pool AS below
    INNER JOIN cfsql_pool AS above ON below.request = above.request AND below.pool_rank > above.pool_rank
),

cfsql_requests AS NOT MATERIALIZED (SELECT DISTINCT pool.idx AS request, pool.idx FROM cfsql_pool AS pool),

cfsql_has_rules AS NOT MATERIALIZED ({{ serving/similar/requests.sql#no_rules }})

SELECT
    pool.request, pool.size, pool.id, pool.tier, pool.score,
    CASE WHEN pool.tier < 0 THEN pool.tier WHEN pool.pool_rank > greatest(40, 3 * pool.size) THEN pool.pool_rank ELSE
        (1 - arguments.cfsql_diversity) * pool.pool_rank + arguments.cfsql_diversity * row_number() OVER (
            PARTITION BY pool.request
            ORDER BY pool.pool_rank > greatest(40, 3 * pool.size) ASC, redundancies.redundancy ASC NULLS FIRST, pool.pool_rank ASC
        )
    END AS position
FROM (SELECT CAST(diversity AS DOUBLE) AS cfsql_diversity) AS arguments
CROSS JOIN cfsql_pool AS pool
LEFT JOIN (
    SELECT pairs.request, pairs.pool_rank, round(max(similarities.score), 5) AS redundancy
    FROM cfsql_pairs AS pairs
    INNER JOIN ($pair_similarities) AS similarities ON pairs.above = similarities.request AND pairs.idx = similarities.idx
    WHERE similarities.score > 0
    GROUP BY pairs.request, pairs.pool_rank
) AS redundancies ON pool.request = redundancies.request AND pool.pool_rank = redundancies.pool_rank
