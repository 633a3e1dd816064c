-- user-knn for a visitor, or a user with recent items. Neighbors are found by the shrunk cosine of
-- likes, which needs only one like. One row for each request and neighbor.
WITH cfsql_visitors AS (
    SELECT
        history.request,
        requests.user_idx,
        history.item_idx,
        history.weight / sqrt(features.size) AS discounted,
        count(*) OVER (PARTITION BY history.request) AS size,
        sqrt(sum(history.weight * discounted) OVER (PARTITION BY history.request)) AS norm
    FROM cfsql_history AS history
    INNER JOIN algorithm.features AS features ON history.item_idx = features.idx
    INNER JOIN cfsql_requests AS requests ON history.request = requests.request
    WHERE history.weight IS NOT NULL AND requests.request IN (SELECT recent.request FROM cfsql_history AS recent WHERE recent.is_recent)
),

cfsql_overlaps AS (
    SELECT
        visitors.request,
        ratings.user_idx,
        count(*) AS overlap,
        sum(visitors.discounted / nullif(visitors.norm, 0) * ratings.weight) AS dot
    FROM cfsql_visitors AS visitors
    INNER JOIN model.ratings AS ratings ON visitors.item_idx = ratings.item_idx
    WHERE visitors.user_idx <> ratings.user_idx
    GROUP BY visitors.request, ratings.user_idx
    HAVING count(*) >= least($min_overlap, min(visitors.size))
)

SELECT
    pairs.request,
    pairs.user_idx AS key,
    round(pairs.dot / likes.norm * pairs.overlap / (pairs.overlap + $shrinkage), 9) AS weight
FROM cfsql_overlaps AS pairs
INNER JOIN algorithm.likes AS likes ON pairs.user_idx = likes.subject
WHERE pairs.dot > 0
QUALIFY
    row_number() OVER (PARTITION BY pairs.request ORDER BY weight DESC, pairs.user_idx ASC)
    <= $neighbors
