-- Applies erasures to rows. With $erased, a filter returns the excluded rows instead of the others.

-- name: erased_users
-- One row for each erased user. Only their events dated after `cutoff` count.
SELECT matches.user_id, max(matches.erased_at) + to_hours($margin_hours) AS cutoff
FROM matches
WHERE matches.erased_at IS NOT NULL
GROUP BY matches.user_id

-- name: events
-- An event with no timestamp cannot be shown to follow the erasure, so it is excluded.
SELECT candidate_events.*
FROM candidate_events
LEFT JOIN erased_users ON candidate_events.user_id = erased_users.user_id
WHERE $erased = (
    erased_users.user_id IS NOT NULL
    AND coalesce(candidate_events.timestamp <= erased_users.cutoff, true)
)

-- name: attributes
-- Attribute rows have no timestamp, so they stay excluded even if the user has later events.
SELECT candidate_rows.*
FROM candidate_rows
LEFT JOIN erased_users ON candidate_rows.user_id = erased_users.user_id
WHERE $erased = (erased_users.user_id IS NOT NULL)
