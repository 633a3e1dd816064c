-- The number of users who have a time, and [first time, last time, number of times] for the $limit
-- users who start first and the $limit who end last. The number of times is 1 for a single basket,
-- and otherwise the user's number of pairs. One row.
WITH users AS (
    SELECT min(pairs.first_at) AS first_at, max(pairs.last_at) AS last_at, count(*) AS pair_count
    FROM pairs
    WHERE pairs.last_at IS NOT NULL
    GROUP BY pairs.user_id
),

ranked AS (
    SELECT
        CAST(users.first_at AS VARCHAR) AS first_at,
        CAST(users.last_at AS VARCHAR) AS last_at,
        CAST(CASE WHEN users.first_at = users.last_at THEN 1 ELSE users.pair_count END AS VARCHAR) AS time_count,
        row_number() OVER (ORDER BY users.first_at ASC, users.last_at ASC, users.pair_count ASC) AS start_rank,
        row_number() OVER (ORDER BY users.last_at DESC, users.first_at ASC, users.pair_count ASC) AS end_rank
    FROM users
)

SELECT
    count(*) AS user_count,
    array_agg([ranked.first_at, ranked.last_at, ranked.time_count])
        FILTER (WHERE least(ranked.start_rank, ranked.end_rank) <= $limit) AS periods
FROM ranked
