-- similar_users of user-knn, and similar_items of item-knn.

-- name: stored
-- One row for each request and stored neighbor.
SELECT
    requests.request,
    neighbors.other AS idx,
    neighbors.similarity AS score
FROM cfsql_requests AS requests
INNER JOIN algorithm.neighbors AS neighbors ON requests.idx = neighbors.subject

-- name: unstored_items
-- Rules apply before the top n are taken, so an item whose stored neighbors were truncated is
-- compared with the other items at query time, if the call has rules.
--   estimate = the shrunk cosine of likes, as in training
-- Any other similarity is on another scale, so the cosine is then multiplied by the lowest stored one.
-- One row for each such request and each rated item that is not its neighbor.
WITH cfsql_truncated AS (
    SELECT
        requests.request,
        likes.norm,
        min(neighbors.similarity) AS min_similarity,
        list(neighbors.other) AS stored_idxs
    FROM cfsql_requests AS requests
    INNER JOIN algorithm.neighbors AS neighbors ON requests.idx = neighbors.subject
    INNER JOIN algorithm.likes AS likes ON requests.idx = likes.subject
    GROUP BY requests.request, likes.norm
    HAVING count(*) >= $stored_neighbor_count
),

cfsql_overlaps AS (
    SELECT
        requests.request,
        y.item_idx,
        sum(CAST(x.weight AS DOUBLE) * y.weight / sqrt(features.size))
        * count(*) / (count(*) + $shrinkage) AS shrunk_dot
    FROM cfsql_requests AS requests
    INNER JOIN model.ratings AS x ON requests.idx = x.item_idx
    INNER JOIN algorithm.features AS features ON x.user_idx = features.idx
    INNER JOIN model.ratings AS y ON x.user_idx = y.user_idx
    GROUP BY requests.request, y.item_idx
    HAVING count(*) >= $min_overlap
)

SELECT
    truncated.request,
    others.subject AS idx,
    least(
        truncated.min_similarity,
        round(coalesce(pairs.shrunk_dot / nullif(truncated.norm * others.norm, 0), 0), 9)
        * CASE WHEN $lists_from = 'likes' THEN 1 ELSE truncated.min_similarity END
    ) AS estimate
FROM cfsql_truncated AS truncated
CROSS JOIN algorithm.likes AS others
LEFT JOIN cfsql_overlaps AS pairs ON truncated.request = pairs.request AND others.subject = pairs.item_idx
CROSS JOIN cfsql_has_rules
WHERE NOT list_contains(truncated.stored_idxs, others.subject)
