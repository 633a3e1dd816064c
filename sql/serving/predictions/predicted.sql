-- The algorithm's rating where it has one, or else the baseline, clamped to the rating scale.
-- One row for each pair.
WITH cfsql_indexed AS MATERIALIZED ({{ serving/predictions/pairs.sql#indexed }}),

cfsql_requests AS MATERIALIZED ({{ serving/predictions/pairs.sql#known }})

SELECT
    indexed.request,
    least(
        greatest(
            coalesce(predictions.predicted, $fallback_prediction, indexed.baseline),
            $lowest_prediction
        ),
        $highest_prediction
    ) AS predicted,
    CASE WHEN predictions.predicted IS NULL THEN 'baseline' ELSE $algorithm END AS method
FROM cfsql_indexed AS indexed
LEFT JOIN ($predictions) AS predictions ON indexed.request = predictions.request
WHERE CASE
    WHEN $feedback = 'explicit' THEN true
    ELSE error('This model learned from ' || $feedback || ' feedback, so it predicts no ratings. Use recommend.')
END
