-- Sparse features: the product of a user's weights and a stored table of links.

-- name: sorted_links
-- A sparse table as it is stored: sorted by key, so that zone maps skip the other keys. One row for each link.
FROM ($links) AS links
ORDER BY links.key ASC, links.item_idx ASC

-- name: products
-- The terms of a sparse product. A key is whatever leads from a user to an item: an item that they
-- like, a neighbor, a word. One row for each request, key and linked item, with a column for each feature.
SELECT users.request, items.item_idx, $products
FROM ($users) AS users
INNER JOIN ($items) AS items ON users.key = items.key

-- name: sums
-- feature(u, i) = Σ weight(u, key) * weight(key, i)
-- Rounded to a FLOAT, because threads add in any order.
-- One row for each request and linked item, with a column for each sparse feature.
SELECT products.request, products.item_idx, CAST(sum(COLUMNS(products.* EXCLUDE (request, item_idx))) AS FLOAT)
FROM ($products) AS products
GROUP BY products.request, products.item_idx
