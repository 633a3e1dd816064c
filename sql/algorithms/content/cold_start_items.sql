-- similar_items by attributes, for the pairs in which at least one item has no ratings.

-- name: item_terms
-- One row for each item and term of its profile. Stored as `placed_items`.
SELECT
    items.item_idx,
    profiles.term_idx,
    profiles.weight,
    items.ratings > 0 AS is_rated
FROM item_profiles AS profiles
INNER JOIN items ON profiles.idx = items.item_idx
ORDER BY items.item_idx ASC, profiles.term_idx ASC

-- name: similar_items
--   similarity(i, j) = cosine(profile(i), profile(j))
-- One row for each request and such item that shares a term with it.
SELECT
    requests.request,
    y.item_idx AS idx,
    round(sum(CAST(x.weight AS DOUBLE) * y.weight), 6) AS score
FROM cfsql_requests AS requests
INNER JOIN algorithm.placed_items AS x ON requests.idx = x.item_idx
INNER JOIN algorithm.placed_items AS y ON x.term_idx = y.term_idx
WHERE NOT (x.is_rated AND y.is_rated)
GROUP BY requests.request, y.item_idx
