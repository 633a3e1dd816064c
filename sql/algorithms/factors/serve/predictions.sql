-- predicted(u, i) = mean + standard deviation * p(u) · q(i)
-- The last two coordinates of the vectors carry the user's bias and the item's.
-- One row for each request whose user and item both have a vector.
SELECT
    requests.request,
    $mean_rating + $rating_spread * array_inner_product(users.factors, items.factors) AS predicted
FROM cfsql_requests AS requests
INNER JOIN algorithm.user_rating_factors AS users ON requests.user_idx = users.user_idx
INNER JOIN algorithm.item_rating_factors AS items ON requests.item_idx = items.item_idx
