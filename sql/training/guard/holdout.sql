-- The guard's training part, and the held-out pairs that it scores.
-- name: training_part
-- One row for each interaction that is not held out, and is before $cutoff unless that is NULL.
SELECT parts.* EXCLUDE (fold)
FROM parts
WHERE parts.fold = 0 AND coalesce(parts.last_at < CAST($cutoff AS TIMESTAMP), true)

-- name: histories
-- The items that the users of test_pairs have seen in the training part. One row for each pair.
SELECT DISTINCT training_part.user_id, training_part.item_id, true AS seen
FROM training_part
SEMI JOIN test_pairs ON training_part.user_id = test_pairs.user_id
WHERE training_part.seen

-- name: sampled_pairs
-- The relevant pairs of at most $max_user_count users of the training part. One row for each.
SELECT relevant_pairs.user_id, relevant_pairs.item_id
FROM relevant_pairs
SEMI JOIN training_part ON relevant_pairs.user_id = training_part.user_id
QUALIFY dense_rank() OVER (ORDER BY hash(relevant_pairs.user_id) ASC) <= $max_user_count
