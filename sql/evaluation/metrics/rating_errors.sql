-- The errors of one algorithm's predicted ratings. One row for each user.
SELECT
    predictions.test_user,
    fsum((predictions.predicted - predictions.rating) ** 2) AS squared_error,
    fsum(abs(predictions.predicted - predictions.rating)) AS absolute_error,
    count(*) FILTER (predictions.method <> $method) AS rating_fallbacks
FROM cfsql_output AS predictions
GROUP BY predictions.test_user
