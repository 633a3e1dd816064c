-- The terms of the additive score.

-- name: positive
-- A sparse feature scores an item only if it is above zero. Popularity ranks the other items.
CASE WHEN $value > 0 THEN CAST($value AS DOUBLE) + $prior END

-- name: weighted
-- One feature's term of a blend. $scales are about the 50th best of a user's values.
$weights[pairs.context] * ln(1 + greatest($value, 0) / $scales[pairs.context])

-- name: no_prior
-- A blend without priors scores the items that have a feature.
CASE WHEN coalesce($values) IS NOT NULL THEN 0 END

-- name: repeat_columns
-- An item in the user's history is scored as a repeat. Both are NULL for another item.
CASE WHEN history.events > 0 THEN $factors[pairs.context] END AS repeat_factor,
CASE WHEN history.events > 0 THEN list_inner_product({{ algorithms/repeats/features.sql }}, $habit_weights[pairs.context]) END AS habit

-- name: repeated
-- The score of a repeat is factor * score + a weighted sum of repeat features.
($score) * coalesce(parts.repeat_factor, 1) + coalesce(parts.habit, 0)
