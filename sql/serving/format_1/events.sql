-- Format 1 stored no events. Each pair becomes `events` of them, whose ratings sum to its value: the
-- first at first_at and the others at last_at. If its net is zero or less, a return follows.
-- One row for each event.
WITH pairs AS (
    SELECT
        users.user_id, items.item_id, ratings.rating, ratings.events, ratings.first_at, ratings.last_at,
        CASE WHEN $explicit THEN ratings.rating ELSE ratings.rating / ratings.events END AS event_rating
    FROM model.ratings AS ratings
    INNER JOIN model.users AS users ON ratings.user_idx = users.user_idx
    INNER JOIN model.items AS items ON ratings.item_idx = items.item_idx
    UNION ALL
    SELECT cancelled.*, 1 AS event_rating FROM model.cancelled AS cancelled
),

numbered AS (
    SELECT pairs.*, unnest(range(pairs.events + CAST(NOT $explicit AND pairs.rating <= 0 AS INTEGER))) AS position
    FROM pairs
)

SELECT
    numbered.user_id,
    numbered.item_id,
    if(numbered.position < numbered.events, numbered.event_rating, numbered.rating - numbered.events) AS rating,
    if(numbered.position = 0, numbered.first_at, numbered.last_at) AS timestamp,
    CAST(NULL AS VARCHAR) AS event,
    CAST(NULL AS BIGINT) AS step,
    numbered.position
FROM numbered
