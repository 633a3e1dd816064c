-- The targets of the ranking vectors. One row for each rating with a positive weight.
--   strength = weight ^ (1 - $damping) * max(decay by $recency, 0.05)
-- The floor preserves the history of an inactive user.
-- `weight` has already decayed by $half_life; the last factor undoes the damping of that decay.
SELECT
    ratings.user_idx,
    ratings.item_idx,
    CAST(
        CASE $damping
            WHEN 0 THEN ratings.weight
            WHEN 0.5 THEN sqrt(ratings.weight)  -- the result of pow, but faster
            ELSE pow(ratings.weight, 1 - $damping)
        END
        * greatest(model.decay(ratings.last_at, $recency), 0.05e0)
        * pow(model.decay(ratings.last_at, $half_life), $damping) AS FLOAT
    ) AS strength
FROM ratings
WHERE ratings.weight > 0
