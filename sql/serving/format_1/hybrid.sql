-- A hybrid of format 1 has no scales, and normalizes each feature over all items.

-- name: term
-- One feature's term, min-max normalized over the request's items. 0 for an item that lacks the feature.
CASE WHEN $value IS NULL THEN 0 ELSE $weight * coalesce(
    (CAST($value AS DOUBLE) - min($value) OVER (PARTITION BY pairs.request))
    / nullif(CAST(max($value) OVER (PARTITION BY pairs.request) AS DOUBLE) - min($value) OVER (PARTITION BY pairs.request), 0),
    1
) END

-- name: is_eligible
-- Applies `among` and `excluding` after the normalization.
scores.id IN (SELECT eligible.item_id FROM model.eligible_items(filter_table) AS eligible)
