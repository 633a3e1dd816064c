-- The strength of each transition between items. Each event is paired with the $window before it.
--   count(i → j) = Σ (steps from i to j) ^ -1.25, where a pair within one basket counts 0.5
--   weight(i → j) = count(i → j) / sqrt((events of i + 5) * (events of j + 5))
-- Only each user's latest $max_events are read, which bounds the work.
-- One row for each ordered pair of different items.
WITH numbered AS MATERIALIZED (
    SELECT
        events.*,
        row_number() OVER (
            PARTITION BY events.user_idx ORDER BY events.steps_back ASC, hash(events.user_idx, events.item_idx) ASC
        ) AS event_number
    FROM ordered_events AS events
    QUALIFY event_number <= $max_events
),

counts AS (
    SELECT numbered.item_idx, count(*) + 5 AS damped FROM numbered GROUP BY numbered.item_idx
),

pairs AS (
    SELECT
        earlier.item_idx AS source,
        later.item_idx AS target,
        sum(earlier.weight * later.weight * CASE
            WHEN earlier.steps_back = later.steps_back THEN 0.5
            ELSE pow(earlier.steps_back - later.steps_back, -1.25)
        END) AS total
    FROM (SELECT numbered.*, numbered.event_number + unnest(range(1, $window + 1)) AS earlier_number FROM numbered) AS later
    INNER JOIN numbered AS earlier ON later.user_idx = earlier.user_idx AND later.earlier_number = earlier.event_number
    WHERE earlier.item_idx <> later.item_idx
    GROUP BY earlier.item_idx, later.item_idx
)

SELECT pairs.source, pairs.target, CAST(pairs.total / sqrt(sources.damped * targets.damped) AS FLOAT) AS weight
FROM pairs
INNER JOIN counts AS sources ON pairs.source = sources.item_idx
INNER JOIN counts AS targets ON pairs.target = targets.item_idx
