-- The smoothed log odds that a user of the item repeats it, and the log of its user count.
-- One row for each item.
SELECT
    items.item_idx,
    ln((count(*) FILTER (ratings.events > 1) + 1) / (count(*) FILTER (ratings.events = 1) + 4)) AS repeat_odds,
    ln(1 + items.ratings) AS log_users
FROM items
LEFT JOIN ratings ON items.item_idx = ratings.item_idx
GROUP BY items.item_idx, items.ratings
ORDER BY items.item_idx ASC
