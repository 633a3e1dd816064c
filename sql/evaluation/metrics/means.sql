-- The metrics of each algorithm, pooled over the folds.
-- RMSE and MAE cover every test pair. List metrics are means over all users who have a relevant
-- item, so that a model gains nothing by omitting users.
--   popularity bias = mean user count of a listed item / mean user count of a relevant item
-- One row for each algorithm.
WITH pooled AS (
    SELECT list_statistics.algorithm, avg(COLUMNS(* EXCLUDE (algorithm)))
    FROM list_statistics
    GROUP BY list_statistics.algorithm
)

SELECT
    scores.algorithm,
    sqrt(fsum(scores.squared_error) / sum(scores.pairs)) AS rmse,
    fsum(scores.absolute_error) / sum(scores.pairs) AS mae,
    favg(scores.ndcg) AS ndcg,
    favg(scores.precision) AS precision,
    favg(scores.recall) AS recall,
    favg(scores.average_precision) AS map,
    avg(sign(scores.hits)) AS hit_rate,
    max(pooled.coverage) FILTER (scores.hits IS NOT NULL) AS coverage,
    (sum(scores.listed_popularity) / sum(scores.listed))
    / nullif(sum(scores.relevant_popularity) / sum(scores.relevant), 0) AS popularity_bias,
    sum(scores.list_fallbacks) / sum(scores.listed) AS list_fallbacks,
    sum(scores.rating_fallbacks) / sum(scores.pairs) AS rating_fallbacks,
    favg(scores.ndcg) FILTER (scores.known) AS known_user_ndcg,
    favg(scores.ndcg) FILTER (NOT scores.known) AS new_user_ndcg,
    count(DISTINCT scores.test_user) FILTER (scores.relevant > 0) AS users,
    count(DISTINCT scores.test_user) FILTER (NOT scores.known AND scores.relevant > 0) AS new_users,
    CAST(sum(scores.pairs) AS BIGINT) AS pairs,
    CAST(sum(scores.unknown_pairs) AS BIGINT) AS unknown_pairs,
    max(pooled.variety) AS variety,
    max(pooled.categories) AS categories
FROM user_scores AS scores
INNER JOIN pooled ON scores.algorithm = pooled.algorithm
GROUP BY scores.algorithm
