-- Each user's value for each item, with repeats resolved. `is_rejected` says that, unless its value
-- is positive, the pair has a dislike, a return or a seen event with no weight. One row for each pair.
SELECT
    interactions.user_id, interactions.item_id, interactions.rating, interactions.events,
    interactions.first_at, interactions.last_at, interactions.seen,
    interactions.rating < 0 OR interactions.event_weight = 0 AS is_rejected
FROM included_interactions AS interactions
ANTI JOIN duplicate_candidates
    ON hash(interactions.user_id, interactions.item_id) = duplicate_candidates.pair_hash
UNION ALL
SELECT
    pairs.user_id, pairs.item_id, pairs.rating, pairs.events, pairs.first_at, pairs.last_at,
    pairs.seen, pairs.is_rejected
FROM resolved AS pairs
