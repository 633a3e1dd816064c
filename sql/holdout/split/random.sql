-- The eligible pairs of user and item are shuffled by a seeded hash, and cut into $fold_count folds
-- of $fraction of them each. All rows of a pair, including repeats and returns, get the same fold.
-- One row for each input row. `fold` is the one that holds it out, or 0 if none does.
WITH hashed AS NOT MATERIALIZED (
    SELECT
        split_rows.*,
        hash(xor(hash(split_rows.user_key, split_rows.item_key), hash($seed))) AS random_key
    FROM split_rows
),

folds AS (
    SELECT
        pairs.random_key,
        row_number() OVER (ORDER BY pairs.random_key ASC) - 1 AS pairs_before,
        1 + floor(round(pairs_before / (count(*) OVER () * $fraction), 12)) AS fold
    FROM (SELECT DISTINCT hashed.random_key FROM hashed WHERE hashed.eligible) AS pairs
    QUALIFY fold <= $fold_count
)

SELECT
    hashed.* EXCLUDE (user_key, item_key, eligible, order_key, tie_break, random_key),
    CAST(coalesce(folds.fold, 0) AS INTEGER) AS fold
FROM hashed
LEFT JOIN folds ON hashed.random_key = folds.random_key
