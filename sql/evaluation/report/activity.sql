-- Accuracy by the size of the user's history. New users are band 0. Known users form four bands of
-- about equal size, with ties in the same band. One row for each algorithm and band.
WITH banded AS (
    SELECT
        scores.*,
        CASE
            WHEN scores.trained_on = 0 THEN 0
            ELSE least(4, 1 + floor(4 * percent_rank() OVER (
                PARTITION BY scores.algorithm, scores.trained_on = 0 ORDER BY scores.trained_on ASC
            )))
        END AS band
    FROM user_scores AS scores
    WHERE scores.relevant > 0 OR $k = 0
)

SELECT
    banded.algorithm,
    CAST(banded.band AS INTEGER) AS band,
    min(banded.trained_on) AS min_size,
    max(banded.trained_on) AS max_size,
    count(DISTINCT banded.test_user) AS user_count,
    avg(banded.ndcg) AS ndcg,
    sqrt(sum(banded.squared_error) / sum(banded.pairs)) AS rmse
FROM banded
GROUP BY banded.algorithm, banded.band
ORDER BY banded.band ASC
