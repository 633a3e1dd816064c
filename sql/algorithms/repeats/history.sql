-- Inputs of the repeat score in NumPy. One row for each request and item of its history.

-- name: features
-- The list of sql/algorithms/repeats/features.sql.
SELECT history.request, history.item_idx, {{ algorithms/repeats/features.sql }} AS features
FROM cfsql_history AS history
INNER JOIN (
    SELECT contexts.request, contexts.history_size, items.*
    FROM ({{ algorithms/blend/contexts.sql }}) AS contexts
    CROSS JOIN algorithm.habit_items AS items
) AS pairs ON history.request = pairs.request AND history.item_idx = pairs.item_idx
WHERE history.events > 0

-- name: terms
-- The factor and the habit term of sql/serving/scores/terms.sql, for requests that have a context.
SELECT
    habits.request,
    habits.item_idx,
    $factors[contexts.context] AS factor,
    list_inner_product(habits.features, $habit_weights[contexts.context]) AS habit
FROM ({{ algorithms/repeats/history.sql#features }}) AS habits
INNER JOIN ({{ algorithms/blend/contexts.sql }}) AS contexts ON habits.request = contexts.request
WHERE contexts.context IS NOT NULL
