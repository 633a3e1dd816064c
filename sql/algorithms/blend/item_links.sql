-- The sparse table of `auto`: one row for each key and linked item, with a column for each weight.

-- name: neighbors
-- $links is the table of sql/algorithms/neighbors/links.sql.
SELECT links.key, links.item_idx, links.weight AS neighbor_weight FROM $links AS links

-- name: sequence
-- $links is the table of sql/algorithms/sequence/links.sql.
SELECT
    links.key % $item_count AS key,
    links.item_idx,
    CASE WHEN links.key < $item_count THEN links.weight END AS successor_weight,
    CASE WHEN links.key >= $item_count THEN links.weight END AS predecessor_weight
FROM $links AS links

-- name: merged
-- $links is the union of both. With each pair of items once, a request joins fewer rows.
SELECT links.key, links.item_idx, max(COLUMNS(links.* EXCLUDE (key, item_idx)))
FROM ($links) AS links
GROUP BY links.key, links.item_idx
