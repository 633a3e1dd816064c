-- Finds the interactions whose pair of user and item may occur more than once.
-- name: hashes
-- A hash of each interaction's user and item. Those that repeat are the `duplicate_candidates`:
-- finding them is cheap, and only they need grouping. A collision does no harm.
SELECT hash(included_interactions.user_id, included_interactions.item_id) AS pair_hash
FROM included_interactions

-- name: interactions
SELECT included_interactions.*
FROM included_interactions
SEMI JOIN duplicate_candidates
    ON hash(included_interactions.user_id, included_interactions.item_id) = duplicate_candidates.pair_hash
