-- similarity(j, i) = weight(j -> i): what liking j adds to the score of i.

-- name: all_items
-- One row for each request and item with a positive weight, and the rows of `unstored_items`.
SELECT
    requests.request,
    weights.item_idx AS idx,
    CAST(weights.weight AS DOUBLE) AS score
FROM cfsql_requests AS requests
INNER JOIN algorithm.weights AS weights ON requests.idx = weights.source_idx
WHERE weights.weight > 0
UNION ALL BY NAME
FROM cfsql_unstored_items

-- name: unstored_items
-- Rules apply before the top n are taken, so if the call has rules and an item's weights were
-- truncated, the other items are ranked by shared likes. No estimate exceeds a stored |weight|.
--   estimate(j, i) = smallest stored |weight| * users who like both / sqrt(raters of j * raters of i)
-- One row for each such request and each rated item without a stored weight.
WITH cfsql_truncated AS (
    SELECT
        requests.request,
        items.ratings,
        min(abs(weights.weight)) AS min_weight,
        list(weights.item_idx) AS stored_idxs
    FROM cfsql_requests AS requests
    INNER JOIN algorithm.weights AS weights ON requests.idx = weights.source_idx
    INNER JOIN model.items AS items ON requests.idx = items.item_idx
    GROUP BY requests.request, items.ratings
    HAVING count(*) >= $links
),

cfsql_overlaps AS (
    SELECT requests.request, y.item_idx, count(*) AS shared_like_count
    FROM cfsql_requests AS requests
    INNER JOIN model.ratings AS x ON requests.idx = x.item_idx
    INNER JOIN model.ratings AS y ON x.user_idx = y.user_idx
    WHERE x.weight > 0 AND y.weight > 0
    GROUP BY requests.request, y.item_idx
)

SELECT
    truncated.request,
    others.item_idx AS idx,
    truncated.min_weight * coalesce(pairs.shared_like_count, 0) / sqrt(CAST(truncated.ratings AS DOUBLE) * others.ratings)
        AS estimate
FROM cfsql_truncated AS truncated
INNER JOIN model.items AS others ON others.ratings > 0
LEFT JOIN cfsql_overlaps AS pairs ON truncated.request = pairs.request AND others.item_idx = pairs.item_idx
CROSS JOIN cfsql_has_rules
WHERE NOT list_contains(truncated.stored_idxs, others.item_idx)
