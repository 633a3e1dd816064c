-- The size of each part of a split, with the row counts of its $limit most active users, in
-- descending order. One row for the training part and one for the holdout, unless empty.
WITH users AS (
    SELECT parts.fold > 0 AS is_holdout, hash(parts.user_key) AS user_hash, count(*) AS row_count
    FROM parts
    GROUP BY ALL
)

SELECT
    users.is_holdout,
    count(*) AS user_count,
    sum(users.row_count) AS row_count,
    max({row_count: users.row_count, user_hash: users.user_hash}, $limit) AS top_users
FROM users
GROUP BY users.is_holdout
