-- Holds out a seeded $fraction of the users' last baskets, at most $max_baskets, with all later
-- rows. A basket needs two items, since one of them is hidden.
-- One row for each input row. `fold` is 1 for a hidden item, -1 for the rest of its basket, and 0
-- for the training part.
WITH steps AS NOT MATERIALIZED ({{ holdout/split/numbered_steps.sql }}),

last_baskets AS (
    SELECT steps.*
    FROM steps
    WHERE steps.eligible
    QUALIFY steps.step_number = max(steps.step_number) OVER (PARTITION BY steps.user_key)
),

sampled AS (
    SELECT
        baskets.user_key,
        baskets.step_number,
        min_by(baskets.item_key, hash(xor(hash(baskets.user_key, baskets.item_key), hash($seed))))
            AS hidden_item
    FROM last_baskets AS baskets
    GROUP BY baskets.user_key, baskets.step_number
    HAVING count(DISTINCT baskets.item_key) > 1
    QUALIFY
        row_number() OVER (ORDER BY hash(xor(hash(baskets.user_key), hash($seed))) ASC)
        <= least(ceil($fraction * count(*) OVER ()), $max_baskets)
)

SELECT
    steps.* EXCLUDE (user_key, item_key, eligible, order_key, tie_break, step_number),
    CASE
        WHEN steps.step_number >= sampled.step_number THEN if(steps.item_key = sampled.hidden_item, 1, -1)
        ELSE 0
    END AS fold
FROM steps
LEFT JOIN sampled ON steps.user_key = sampled.user_key
