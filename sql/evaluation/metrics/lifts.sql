-- Each algorithm's lift over each of $baselines, with a 95% interval. `ratio` is of their totals.
--   nDCG: lift = ratio - 1          RMSE: lift = 1 - sqrt(ratio of squared errors)
-- The observations are paired by user: a and b are one user's totals over all folds.
-- Fieller's interval contains the ratios r for which a t test would not reject mean(a - r b) = 0:
--   (mean(a) - r mean(b))² <= t² var(a - r b) / n, a quadratic in r
-- It is unbounded (NULL) if the baseline's mean does not differ significantly from 0.
-- `differs` is the result of the paired t test at 5%. If there are both known and new users, each
-- group has its own metric. One row for each algorithm, baseline and metric.
WITH population AS (
    SELECT count(DISTINCT user_scores.known) = 2 AS is_mixed
    FROM user_scores
    WHERE user_scores.relevant > 0
),

totals AS (
    SELECT
        scores.algorithm,
        scores.test_user,
        unnest(['ndcg', 'known_user_ndcg', 'new_user_ndcg', 'rmse']) AS metric,
        unnest([
            sum(scores.ndcg),
            sum(scores.ndcg) FILTER (scores.known AND population.is_mixed),
            sum(scores.ndcg) FILTER (NOT scores.known AND population.is_mixed),
            sum(scores.squared_error)
        ]) AS total
    FROM user_scores AS scores
    CROSS JOIN population
    GROUP BY scores.algorithm, scores.test_user
),

moments AS (
    SELECT
        a.algorithm,
        b.algorithm AS baseline,
        a.metric,
        nullif(count(*) - 1, 0) AS df,
        -- Student's t at 97.5%, as a series in 1 / df
        (1.959964 + 2.372272 / df + 2.8225 / df ** 2 + 2.5558 / df ** 3 + 1.59 / df ** 4) ** 2
        / count(*) AS t2,
        avg(a.total) AS mean_a,
        avg(b.total) AS mean_b,
        mean_a ** 2 - t2 * var_samp(a.total) AS aa,
        mean_b ** 2 - t2 * var_samp(b.total) AS bb,
        mean_a * mean_b - t2 * covar_samp(a.total, b.total) AS ab,
        round(avg(a.total - b.total) ** 2 - t2 * var_samp(a.total - b.total), 12) > 0 AS differs
    FROM totals AS a
    INNER JOIN totals AS b ON a.test_user = b.test_user AND a.metric = b.metric
    WHERE
        a.algorithm <> b.algorithm AND list_contains($baselines, b.algorithm)
        AND a.total IS NOT NULL AND b.total IS NOT NULL
    GROUP BY a.algorithm, b.algorithm, a.metric
),

ratios AS (
    SELECT
        moments.algorithm,
        moments.baseline,
        moments.metric,
        moments.mean_a / nullif(moments.mean_b, 0) AS ratio,
        CASE
            WHEN moments.bb > 0 THEN sqrt(greatest(moments.ab ** 2 - moments.aa * moments.bb, 0))
        END AS half_width,
        if(half_width > moments.ab, 0, (moments.ab - half_width) / moments.bb) AS low,
        (moments.ab + half_width) / moments.bb AS high,
        coalesce(moments.differs, false) AS differs
    FROM moments
)

SELECT
    ratios.algorithm,
    ratios.baseline,
    ratios.metric,
    round(if(ratios.metric <> 'rmse', ratios.ratio - 1, 1 - sqrt(ratios.ratio)), 6) AS lift,
    round(if(ratios.metric <> 'rmse', ratios.low - 1, 1 - sqrt(ratios.high)), 6) AS low,
    round(if(ratios.metric <> 'rmse', ratios.high - 1, 1 - sqrt(ratios.low)), 6) AS high,
    ratios.differs
FROM ratios
ORDER BY list_position($labels, ratios.algorithm) ASC, ratios.metric ASC, ratios.baseline ASC
