-- The score of the sequence vectors (see cfsql/algorithms/sequence_vectors/descent.py).
--   score(i) = Σ weight(j) * input(j) · output(i), over the user's latest items j

-- name: latest_items
--   weight(j) = sqrt(min(preference, 1)) / (1 + steps since j)
-- One row for each request and item of its last 24 steps.
SELECT history.request, history.item_idx AS key, sqrt(least(history.weight, 1)) / (1 + history.steps_back) AS weight
FROM cfsql_history AS history
WHERE history.steps_back < 24

-- name: reasons
-- The terms of one item's score. One row for each request and each other one of its latest items.
SELECT
    requests.request,
    requests.user_idx,
    latest.key AS item_idx,
    latest.weight * array_inner_product(inputs.factors, outputs.factors) AS weight
FROM cfsql_requests AS requests
INNER JOIN algorithm.sequence_outputs AS outputs ON requests.item_idx = outputs.item_idx
INNER JOIN ({{ algorithms/sequence_vectors/signal.sql#latest_items }}) AS latest ON requests.request = latest.request
INNER JOIN algorithm.sequence_inputs AS inputs ON latest.key = inputs.item_idx
WHERE latest.key <> requests.item_idx
