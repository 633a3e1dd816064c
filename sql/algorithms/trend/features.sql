-- The features of an item that do not depend on the request:
--   ln(0.3 + its users), decayed by each of the $half_lives, in days; the first is no decay
--   ln(0.3 + its users), each halved for every step that the user has taken since
--   its damped mean rating, in standard deviations, and ln(1 + days since its first event)
-- One row for each item that is rated or, if $includes_unrated, listed.
WITH aged AS (
    SELECT
        ratings.item_idx,
        -- Ages within 20% of each other form one group, which saves most calls of pow.
        pow(1.2, round(ln(coalesce(model.age(ratings.last_at), 0) + $age_offset) / ln(1.2))) - $age_offset AS age,
        sum(least(ratings.weight, 1)) AS users,
        max(model.age(ratings.first_at)) AS first_age
    FROM ratings
    GROUP BY ALL
),

decayed AS (
    SELECT aged.item_idx, half_lives.half_life, sum(aged.users * pow(0.5, aged.age / half_lives.half_life)) AS users, max(aged.first_age) AS age
    FROM aged
    CROSS JOIN unnest($half_lives) AS half_lives (half_life)
    GROUP BY ALL
),

by_time AS (
    SELECT decayed.item_idx, list(ln(0.3 + decayed.users) ORDER BY decayed.half_life DESC) AS counts, max(decayed.age) AS age
    FROM decayed
    GROUP BY decayed.item_idx
),

by_step AS (
    SELECT timeline.item_idx, sum(pow(0.5, timeline.steps_back)) AS users FROM timeline GROUP BY timeline.item_idx
)

SELECT
    items.item_idx,
    list_concat(
        coalesce(by_time.counts, list_resize(CAST([] AS DOUBLE[]), len($half_lives), ln(0.3))),
        [
            ln(0.3 + coalesce(by_step.users, 0)),
            CASE WHEN $feedback = 'explicit' THEN coalesce(items.bias / nullif($rating_spread, 0), 0) ELSE 0 END,
            ln(1 + coalesce(by_time.age, 0))
        ]
    ) AS features
FROM items
LEFT JOIN by_time ON items.item_idx = by_time.item_idx
LEFT JOIN by_step ON items.item_idx = by_step.item_idx
WHERE items.ratings > 0 OR $includes_unrated
