-- The inputs and the result of cfsql/algorithms/content/regression.py.

-- name: features
-- `term_weight` is the weight in a profile without the centroids of embeddings, whose exact cosines
-- count apart. One row for each item and term.
SELECT
    profiles.idx,
    profiles.term_idx,
    profiles.weight,
    CAST(if(
        profiles.is_centroid,
        0,
        profiles.weight / sqrt(greatest(1 - sum(if(profiles.is_centroid, profiles.weight ^ 2, 0)) OVER (PARTITION BY profiles.idx), 1e-4))
    ) AS FLOAT) AS term_weight
FROM profiles

-- name: known
-- One row for each item that has vectors: its own, followed by its fold-in vector.
SELECT item_factors.item_idx, list_concat(item_factors.factors, fold_in.factors) AS factors
FROM item_factors
INNER JOIN fold_in ON item_factors.item_idx = fold_in.item_idx
ORDER BY item_factors.item_idx ASC

-- name: targets
-- One row for each item without ratings.
SELECT items.item_idx FROM items WHERE items.ratings = 0 ORDER BY items.item_idx ASC

-- name: empty
-- No rows: only the columns of the result, with the type of the fitted vectors.
SELECT item_factors.item_idx, item_factors.factors, item_factors.factors AS fold_in FROM item_factors WHERE false

-- name: rows
-- One row for each item with predicted vectors.
SELECT arrow_rows.item_idx, arrow_rows.factors, arrow_rows.fold_in FROM arrow_rows
