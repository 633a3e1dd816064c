-- Each user's activity, and the similarity of their history to the requested item.
--   activity = √(item count * item count decayed with a half-life of a quarter of the data's time span)
--   affinity = Σ weight * similarity³ / (item count + 3)
-- The cube lets a few similar items outweigh many weakly similar ones. The item itself counts 1 for
-- each of the user's events with it. One row for each user who has ratings.
SELECT
    ratings.user_idx,
    sqrt(count(*) * sum(model.decay(ratings.last_at, $activity_half_life))) AS activity,
    sum(least(ratings.weight, 1) * CASE
        WHEN ratings.item_idx = requests.idx THEN ratings.events
        ELSE pow(greatest(similarities.score, 0), 3)
    END) / (count(*) + 3) AS affinity,
    bool_or(ratings.item_idx = requests.idx AND ratings.seen) AS has_seen
FROM cfsql_requests AS requests
CROSS JOIN model.ratings AS ratings
LEFT JOIN ($similar) AS similarities ON ratings.item_idx = similarities.idx
GROUP BY ratings.user_idx
