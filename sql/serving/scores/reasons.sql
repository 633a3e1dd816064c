-- The terms of one item's sum in sparse.sql#sums.

-- name: item_keys
-- The keys are the user's own items, perhaps shifted by $item_count. Every row matches in the outer join,
-- which only keeps the optimizer from first joining each key to all of its links.
-- One row for each request and liked item that is linked to the item.
SELECT
    users.request,
    requests.user_idx,
    users.key % $item_count AS item_idx,
    round(sum(list_sum([$products])), 9) AS weight
FROM ($users) AS users
LEFT JOIN cfsql_requests AS requests ON users.request = requests.request
INNER JOIN ($items) AS items ON users.key = items.key AND requests.item_idx = items.item_idx
GROUP BY ALL

-- name: user_keys
-- The keys are the user's neighbors. One row for each request and neighbor who rated the item.
SELECT users.request, users.key AS user_idx, requests.item_idx, list_sum([$products]) AS weight
FROM ($users) AS users
INNER JOIN cfsql_requests AS requests ON users.request = requests.request
INNER JOIN ($items) AS items ON users.key = items.key AND requests.item_idx = items.item_idx
