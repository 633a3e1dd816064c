-- The neighbors that vote for the items of a list. See also visitor_neighbors.sql.

-- name: user_neighbors
-- user-knn: neighbors vote for the items that they like. Votes are summed, where predictions are
-- averaged, so that twenty high ratings count for more than a single perfect one.
--   score(u, i) = Σ similarity(u, v) * weight(v, i), over the neighbors v of u
-- One row for each request that has no recent items, and neighbor.
SELECT requests.request, neighbors.other AS key, neighbors.similarity AS weight
FROM cfsql_requests AS requests
INNER JOIN algorithm.neighbors AS neighbors ON requests.user_idx = neighbors.subject
WHERE requests.request NOT IN (SELECT recent.request FROM cfsql_history AS recent WHERE recent.is_recent)

-- name: item_neighbors
-- item-knn: each item that the user likes votes for the items whose neighbor it is.
--   score(u, i) = Σ weight(u, j) * similarity(i, j), over the neighbors j of i
-- One row for each item and neighbor.
SELECT neighbors.other AS key, neighbors.subject AS item_idx, neighbors.similarity AS weight
FROM algorithm.neighbors AS neighbors
