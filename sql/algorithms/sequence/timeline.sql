-- The items of each user's last 30 steps.
--   frequency = Σ 0.85 ^ steps back, over the pair's events
-- One row for each such pair, sorted so that a scan for one user skips the other row groups.
SELECT
    events.user_idx,
    events.item_idx,
    max(events.weight) AS weight,
    min(events.steps_back) AS steps_back,
    CAST(sum(pow(0.85, events.steps_back)) AS FLOAT) AS frequency
FROM ordered_events AS events
WHERE events.steps_back < 30
GROUP BY events.user_idx, events.item_idx
ORDER BY events.user_idx ASC, events.item_idx ASC
