-- The sources of the rows that history.sql merges.

-- name: ratings
-- One row for each request and stored rating of its user.
SELECT
    requests.request, ratings.item_idx, ratings.weight, ratings.weight AS stored_weight,
    ratings.events, ratings.last_at, ratings.seen, false AS is_recent
FROM cfsql_requests AS requests
INNER JOIN model.ratings AS ratings ON requests.user_idx = ratings.user_idx

-- name: rejected
-- A disliked or returned item is seen, but has no weight and no events.
-- One row for each request and such item.
SELECT requests.request, rejected.item_idx, true AS seen
FROM cfsql_requests AS requests
INNER JOIN model.rejected AS rejected ON requests.user_idx = rejected.user_idx

-- name: timeline
-- One row for each request and item of its user's last steps in training. All precede the recent items.
SELECT
    requests.request, timeline.item_idx, timeline.weight AS step_weight, timeline.steps_back, timeline.frequency,
    0 AS position
FROM cfsql_requests AS requests
INNER JOIN $timeline AS timeline ON requests.user_idx = timeline.user_idx

-- name: recent_list
-- One row for each request and element of its list `recent`. Each counts as liked.
SELECT
    requests.request, unnest(requests.recent) AS item_id, unnest(range(len(requests.recent))) + 1 AS position,
    1e0 AS weight
FROM $requests AS requests
WHERE requests.recent IS NOT NULL  -- given a constant NULL, the optimizer removes all that reads these rows

-- name: recent
-- One row for each request and recent item that the model knows.
SELECT
    recent.request, items.item_idx, recent.weight, 1 AS events, CAST($data_through AS TIMESTAMP) AS last_at,
    true AS seen, true AS is_recent, recent.position
FROM ($recent) AS recent
INNER JOIN model.items AS items ON model.item_key(recent.item_id) = items.item_id

-- name: steps
-- The stored timeline and the recent items, with steps counted back from the latest of either.
-- One row for each request and stored pair or recent item.
SELECT steps.* REPLACE (
    steps.steps_back + steps.later_steps AS steps_back,
    steps.frequency * pow(0.85e0, steps.later_steps) AS frequency
)
FROM (
    SELECT steps.*, dense_rank() OVER (PARTITION BY steps.request ORDER BY steps.position DESC) - 1 AS later_steps
    FROM (
        {{ serving/scores/history_entries.sql#timeline }}
        UNION ALL BY NAME
        SELECT recent.*, sqrt(least(recent.weight, 1)) AS step_weight, 0 AS steps_back, 1e0 AS frequency
        FROM ({{ serving/scores/history_entries.sql#recent }}) AS recent
    ) AS steps
) AS steps
