-- For each item, its top 200 successors and, under the key item_idx + $item_count, its top 100
-- predecessors. One row for each key and linked item.
WITH links AS NOT MATERIALIZED (
    SELECT transitions.source AS key, transitions.target AS item_idx, transitions.weight FROM transitions
    UNION ALL
    SELECT transitions.target + $item_count, transitions.source, transitions.weight FROM transitions
),

-- The top links are selected as in sql/algorithms/neighbors/links.sql.
keyed AS NOT MATERIALIZED (
    SELECT links.*, links.weight * (1 + hash(links.key, links.item_idx) * 1e-28) AS sort_key FROM links
),

cutoffs AS (
    SELECT keyed.key, coalesce(max(keyed.sort_key, 201)[if(keyed.key < $item_count, 201, 101)], 0) AS sort_key
    FROM keyed
    GROUP BY keyed.key
)

SELECT keyed.key, keyed.item_idx, keyed.weight
FROM keyed
INNER JOIN cutoffs ON keyed.key = cutoffs.key
WHERE keyed.sort_key > cutoffs.sort_key
