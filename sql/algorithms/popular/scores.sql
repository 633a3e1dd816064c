-- Scores that are the same for every user.

-- name: constant_user_vector
-- Popularity as a sparse product: key 0 links each user to every item, with its popularity as weight.
-- One row for each request whose user has ratings.
SELECT DISTINCT history.request, 0 AS key, 1 AS weight FROM cfsql_history AS history WHERE history.weight IS NOT NULL

-- name: predictions
--   predicted(u, i) = mean + bias(i), the item's damped mean rating
-- One row for each request whose item has ratings.
SELECT
    requests.request,
    $mean_rating + items.bias AS predicted
FROM cfsql_requests AS requests
INNER JOIN model.items AS items ON requests.item_idx = items.item_idx
WHERE items.ratings > 0
