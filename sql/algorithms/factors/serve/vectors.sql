-- Tables of vectors.

-- name: user
-- The table $vectors with IDs. One row for each user who has a vector.
SELECT users.user_id, vectors.factors
FROM $vectors AS vectors
INNER JOIN model.users AS users ON vectors.user_idx = users.user_idx

-- name: item
-- The table $vectors with IDs. One row for each item that has a vector.
SELECT items.item_id, vectors.factors
FROM $vectors AS vectors
INNER JOIN model.items AS items ON vectors.item_idx = items.item_idx

-- name: with_predicted
-- One row for each item with a vector: in $fitted, or predicted from its attributes.
SELECT fitted.item_idx, fitted.factors FROM $fitted AS fitted
UNION ALL
SELECT predicted.item_idx, predicted.$column FROM algorithm.predicted_vectors AS predicted
