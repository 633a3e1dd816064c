-- The test users who need a list: those with a relevant item. One row for each.

-- name: users
SELECT DISTINCT test_users.user_id
FROM test_users
WHERE test_users.relevant > 0

-- name: with_exclusions
-- For an older model, which does not know all the items that the users have seen since.
SELECT users.user_id, list(histories.item_id) FILTER (histories.seen AND $seen = 'exclude') AS excluding
FROM scored_users AS users
LEFT JOIN histories ON users.user_id = histories.user_id
GROUP BY users.user_id
