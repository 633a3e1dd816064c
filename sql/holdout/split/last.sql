-- Holds out each user's last $step_count eligible steps, with all other rows of those steps (a
-- basket is not divided) and all later rows (such as a return). The first step stays in training.
-- One row for each input row. `fold` is 1 for the holdout and 0 for the training part.
WITH steps AS NOT MATERIALIZED ({{ holdout/split/numbered_steps.sql }}),

cutoffs AS (
    SELECT
        steps.user_key,
        greatest(max(steps.step_number) - $step_count + 1, min(steps.step_number) + 1) AS step_number
    FROM steps
    WHERE steps.eligible
    GROUP BY steps.user_key
    HAVING min(steps.step_number) < max(steps.step_number) AND count(steps.order_key) > 0
)

SELECT
    steps.* EXCLUDE (user_key, item_key, eligible, order_key, tie_break, step_number),
    CAST(coalesce(steps.step_number >= cutoffs.step_number, false) AS INTEGER) AS fold
FROM steps
LEFT JOIN cutoffs ON steps.user_key = cutoffs.user_key
