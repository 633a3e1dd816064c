-- The contribution of each rated or recent item j to the score of item i, as sql/serving/scores/vectors.sql sums them.
--   weight(j) = strength(j) * z(j) · y(i), where z is the fold-in vector
-- One row for each request and each other item with a positive weight.
SELECT
    requests.request,
    requests.user_idx,
    history.item_idx,
    pow(history.weight, 1 - $damping)
    * greatest(model.decay(history.last_at, nullif($recency, 0)), 0.05)
    * array_inner_product(fold_in.factors, items.factors) AS weight
FROM cfsql_requests AS requests
INNER JOIN $item_factors AS items ON requests.item_idx = items.item_idx
INNER JOIN cfsql_history AS history ON requests.request = history.request
INNER JOIN $fold_in AS fold_in ON history.item_idx = fold_in.item_idx
WHERE history.weight > 0 AND history.item_idx <> requests.item_idx
