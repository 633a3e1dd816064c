-- The margin of error of each list metric at 95%: 1.96 standard errors over users.
-- One row for each algorithm that has lists.
WITH users AS (
    SELECT
        scores.algorithm,
        avg(scores.ndcg) AS ndcg,
        avg(scores.recall) AS recall,
        avg(sign(scores.hits)) AS hit_rate
    FROM user_scores AS scores
    WHERE scores.hits IS NOT NULL
    GROUP BY scores.algorithm, scores.test_user
)

SELECT
    users.algorithm,
    coalesce(1.96 * stddev_samp(users.ndcg) / sqrt(count(*)), 0) AS ndcg,
    coalesce(1.96 * stddev_samp(users.recall) / sqrt(count(*)), 0) AS recall,
    coalesce(1.96 * stddev_samp(users.hit_rate) / sqrt(count(*)), 0) AS hit_rate
FROM users
GROUP BY users.algorithm
