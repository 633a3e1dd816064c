-- The table of sql/algorithms/sequence/links.sql, for a catalog that has grown to $item_count items:
-- the keys of the predecessors start there. One row for each key and linked item.
SELECT
    old_links.* REPLACE (
        CAST(old_links.key % old.item_count + old_links.key // old.item_count * $item_count AS INTEGER) AS key
    )
FROM old_links
CROSS JOIN (SELECT count(*) AS item_count FROM old_items) AS old
