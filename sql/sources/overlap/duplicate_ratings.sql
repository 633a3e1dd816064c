-- The matched ratings to drop. Ratings are not summed, so that is all of them, with one exception:
-- without times the last rating wins, so after 5 and then 1, another 5 is a change. One row for each.
WITH untimed AS (
    SELECT source_events.user_id, source_events.item_id
    FROM source_events
    SEMI JOIN matches ON source_events.position = matches.position
    WHERE source_events.timestamp IS NULL AND source_events.step IS NULL
),

ratings AS (
    SELECT existing_events.*, (0, existing_events.position) AS arrival, false AS is_matched
    FROM existing_events
    UNION ALL BY NAME
    SELECT source_events.*, (1, source_events.position) AS arrival, matches.position IS NOT NULL AS is_matched
    FROM source_events
    LEFT JOIN matches ON source_events.position = matches.position
),

changed_back AS (
    SELECT max_by(ratings.position, ratings.arrival) AS position
    FROM ratings
    SEMI JOIN untimed ON ratings.user_id = untimed.user_id AND ratings.item_id = untimed.item_id
    GROUP BY ratings.user_id, ratings.item_id
    HAVING
        max_by(ratings.rating, ratings.arrival)
        <> max_by(ratings.rating, ratings.arrival) FILTER (NOT ratings.is_matched)
)

SELECT matches.position
FROM matches
ANTI JOIN changed_back ON matches.position = changed_back.position
