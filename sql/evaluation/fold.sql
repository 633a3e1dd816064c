-- The inputs of one fold of a split.

-- name: interactions
-- The interactions that $fold holds out if $held_out, or else those that it trains on. The visible
-- items of a held-out basket (fold -1) are in neither part.
SELECT parts.* EXCLUDE (fold)
FROM parts
WHERE (parts.fold = $fold) = $held_out AND parts.fold >= 0

-- name: attributes
-- The item or user attributes whose IDs occur in the training part, or in `other_ids`, such as promoted
-- items. The full catalog would leak to a model which items appear later.
SELECT attributes.* EXCLUDE (cfsql_id)
FROM attributes
SEMI JOIN (SELECT training_part.id FROM training_part UNION ALL SELECT other_ids.id FROM other_ids) AS known
    ON attributes.cfsql_id = known.id

-- name: item_times
-- The publication times of the items that the fold lists.
SELECT item_times.item_id, item_times.published_at
FROM item_times
SEMI JOIN listed_items USING (item_id)
