-- Implicit values add up, returns included. Rounding makes 0.1 + 0.2 - 0.3 equal 0.
-- A dislike voids the pair's events of lighter types, so that no number of views outweighs it.
-- One row for each pair of user and item.
WITH dislikes AS (
    SELECT interactions.user_id, interactions.item_id, max(abs(interactions.event_weight)) AS weight
    FROM repeated_interactions AS interactions
    WHERE interactions.event_weight < 0
    GROUP BY interactions.user_id, interactions.item_id
)

SELECT
    interactions.user_id,
    interactions.item_id,
    round(sum(
        CASE WHEN abs(interactions.event_weight) < dislikes.weight THEN 0 ELSE interactions.rating END
    ), 9) AS rating,
    CAST(sum(interactions.events) AS INTEGER) AS events,
    min(CASE WHEN interactions.events > 0 THEN interactions.first_at END) AS first_at,
    max(CASE WHEN interactions.events > 0 THEN interactions.last_at END) AS last_at,
    max(interactions.seen AND (interactions.events > 0 OR interactions.event_weight = 0)) AS seen,
    max(interactions.rating < 0 OR interactions.event_weight = 0) AS is_rejected,
    count(*) - 1 AS repeats
FROM repeated_interactions AS interactions
LEFT JOIN dislikes ON interactions.user_id = dislikes.user_id AND interactions.item_id = dislikes.item_id
GROUP BY interactions.user_id, interactions.item_id
