-- The baseline rating, plus the user's residuals on similar items.
--   residual(u, j) = rating(u, j) - baseline(u, j)
--   predicted(u, i) = baseline(u, i) + sum(sim(i, j) * residual(u, j)) / (sum(sim(i, j)) + 1)
-- A similarity is a sum over terms, so each user's ratings are summed by term first.
-- One row for each request whose item shares a term with one that the user rated.
WITH cfsql_term_residuals AS (
    SELECT
        ratings.user_idx,
        profiles.term_idx,
        sum(profiles.weight * (ratings.rating - $mean_rating - users.bias - items.bias))
            AS residual,
        sum(profiles.weight) AS total_weight
    FROM model.ratings AS ratings
    INNER JOIN model.users AS users ON ratings.user_idx = users.user_idx
    INNER JOIN model.items AS items ON ratings.item_idx = items.item_idx
    INNER JOIN algorithm.profiles AS profiles ON ratings.item_idx = profiles.item_idx
    WHERE ratings.user_idx IN (SELECT requests.user_idx FROM cfsql_requests AS requests)
    GROUP BY ratings.user_idx, profiles.term_idx
)

SELECT
    requests.request,
    $mean_rating + users.bias + items.bias + round(
        sum(profiles.weight * sums.residual) / (sum(profiles.weight * sums.total_weight) + 1), 6
    ) AS predicted
FROM cfsql_requests AS requests
INNER JOIN algorithm.profiles AS profiles ON requests.item_idx = profiles.item_idx
INNER JOIN cfsql_term_residuals AS sums
    ON requests.user_idx = sums.user_idx AND profiles.term_idx = sums.term_idx
INNER JOIN model.users AS users ON requests.user_idx = users.user_idx
INNER JOIN model.items AS items ON requests.item_idx = items.item_idx
GROUP BY requests.request, users.bias, items.bias
