-- Evaluation.summary: the metrics, then the lifts over the standard baselines and an old model.
-- One row for each algorithm or baseline.
SELECT
    means.* EXCLUDE (variety, categories),
    popular.lift,
    popular.low AS lift_low,
    popular.high AS lift_high,
    recent.lift AS recent_lift,
    recent.low AS recent_lift_low,
    recent.high AS recent_lift_high,
    mean.lift AS rmse_lift,
    mean.low AS rmse_lift_low,
    mean.high AS rmse_lift_high,
    means.variety,
    means.categories,
    old_model.lift AS old_lift,
    old_model.low AS old_lift_low,
    old_model.high AS old_lift_high
FROM means
LEFT JOIN lifts AS popular
    ON
        means.algorithm = popular.algorithm
        AND popular.baseline = 'popular' AND popular.metric = 'ndcg'
LEFT JOIN lifts AS recent
    ON
        means.algorithm = recent.algorithm
        AND recent.baseline = 'recent-popular' AND recent.metric = 'ndcg'
LEFT JOIN lifts AS mean
    ON means.algorithm = mean.algorithm AND mean.baseline = 'global-mean'
LEFT JOIN lifts AS old_model
    ON means.algorithm = old_model.algorithm AND old_model.baseline = 'old' AND old_model.metric = $metric
ORDER BY list_position($labels, means.algorithm) ASC
