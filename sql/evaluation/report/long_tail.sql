-- The distribution over popularity bands of each algorithm's listed items in $fold, and of the
-- relevant items (algorithm NULL). $edges are the bands' boundaries, as fractions of the catalog
-- from the most popular item down. One row for each algorithm and band.
WITH bands AS (
    SELECT
        ranked.item_id,
        len(list_filter($edges, lambda edge: edge <= ranked.percentile)) AS band
    FROM (
        SELECT items.item_id, percent_rank() OVER (ORDER BY items.users DESC) AS percentile
        FROM trained_items AS items
    ) AS ranked
),

item_rows AS (
    SELECT listed.algorithm, listed.item_id
    FROM list_items AS listed
    WHERE listed.fold = $fold
    UNION ALL
    SELECT NULL AS algorithm, relevant_pairs.item_id
    FROM relevant_pairs
)

SELECT
    item_rows.algorithm,
    coalesce(bands.band, len($edges)) AS band,  -- an item that training never saw is in the tail
    count(*) / sum(count(*)) OVER (PARTITION BY item_rows.algorithm) AS fraction
FROM item_rows
LEFT JOIN bands ON item_rows.item_id = bands.item_id
GROUP BY item_rows.algorithm, coalesce(bands.band, len($edges))
