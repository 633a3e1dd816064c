-- One algorithm's metrics for each user, who has `hits` of their `relevant` items in the top k:
--   precision = hits / k                recall = hits / relevant
--   average precision = sum over hits of (hits so far / rank) / relevant
-- An empty list scores 0. A user with no relevant item has NULL list metrics.
-- One row for each test user.
WITH ndcgs AS NOT MATERIALIZED ({{ holdout/ndcg.sql }}),

ranked_items AS (
    SELECT
        lists.*,
        count(*) FILTER (lists.hit) OVER (
            PARTITION BY lists.test_user ORDER BY lists.rank ASC
        ) AS hits_so_far
    FROM lists
),

totals AS (
    SELECT
        ranked_items.test_user,
        count(*) AS listed,
        count(*) FILTER (ranked_items.hit) AS hit_count,
        fsum(ranked_items.hits_so_far / ranked_items.rank) FILTER (ranked_items.hit) AS precisions,
        sum(CAST(ranked_items.fallback AS INTEGER)) AS list_fallbacks,
        sum(ranked_items.popularity) AS listed_popularity
    FROM ranked_items
    GROUP BY ranked_items.test_user
)

SELECT
    CAST($algorithm AS VARCHAR) AS algorithm,
    $fold AS fold,
    test_users.* EXCLUDE (user_id),
    CASE WHEN $has_lists AND test_users.relevant > 0 THEN coalesce(totals.hit_count, 0) END AS hits,
    if($has_lists, ndcgs.ndcg, NULL) AS ndcg,
    hits / $k AS precision,
    hits / test_users.relevant AS recall,
    if(hits > 0, totals.precisions, hits) / test_users.relevant AS average_precision,
    totals.listed,
    totals.list_fallbacks,
    totals.listed_popularity,
    rating_errors.* EXCLUDE (test_user)
FROM test_users
LEFT JOIN totals ON test_users.test_user = totals.test_user
LEFT JOIN ndcgs ON test_users.test_user = ndcgs.user_key
LEFT JOIN rating_errors ON test_users.test_user = rating_errors.test_user
