-- Evaluation.users. One row for each algorithm, fold and user.
SELECT
    scores.algorithm,
    scores.fold,
    scores.test_user AS user_id,
    scores.known,
    scores.trained_on,
    scores.pairs,
    scores.relevant,
    scores.hits,
    sqrt(scores.squared_error / scores.pairs) AS rmse,
    scores.absolute_error / scores.pairs AS mae,
    scores.ndcg,
    scores.precision,
    scores.recall,
    scores.average_precision
FROM user_scores AS scores
ORDER BY list_position($labels, scores.algorithm) ASC, scores.fold ASC, scores.test_user ASC
