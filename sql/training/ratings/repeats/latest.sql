-- Explicit ratings: a user's latest rating of an item wins, by time, else by --order-col, else by
-- position in the source. One row for each pair of user and item.
SELECT
    interactions.user_id,
    interactions.item_id,
    CASE
        WHEN count(interactions.last_at) = count(*)
            THEN max_by(interactions.rating, (interactions.last_at, coalesce(interactions.step, 0), interactions.position))
        WHEN count(interactions.step) = count(*) THEN max_by(interactions.rating, (interactions.step, interactions.position))
        ELSE max_by(interactions.rating, interactions.position)
    END AS rating,
    CAST(sum(interactions.events) AS INTEGER) AS events,
    min(interactions.first_at) AS first_at,
    max(interactions.last_at) AS last_at,
    true AS seen,
    false AS is_rejected,
    count(*) - 1 AS repeats
FROM repeated_interactions AS interactions
GROUP BY interactions.user_id, interactions.item_id
