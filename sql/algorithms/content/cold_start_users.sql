-- Lists for users who have attributes and no ratings. Each term of --users is a group of the users
-- who have ratings, and group 0 is all of them.
--   score(u, i) = sum over u's groups t of group_weight(u, t) * preference(t, i)

-- name: memberships
-- One row for each group and member.
WITH raters AS (
    SELECT users.user_idx FROM users WHERE users.ratings > 0
)

SELECT profiles.term_idx, raters.user_idx
FROM user_profiles AS profiles
INNER JOIN raters ON profiles.idx = raters.user_idx
UNION ALL
SELECT 0 AS term_idx, raters.user_idx
FROM raters

-- name: group_sizes
-- One row for each group of at least two. A group of one would only repeat one user's history.
SELECT
    memberships.term_idx,
    count(*) AS member_count
FROM memberships
GROUP BY memberships.term_idx
HAVING count(*) >= 2

-- name: group_weights
--   group_weight(u, t) = x(u, t) / sum of x(u, .) * members(t) / (members(t) + 20)
-- The weight that this shrinkage takes from small groups goes to group 0.
-- One row for each user without ratings and each of their groups. Stored in `newcomers.say`.
WITH weights AS (
    SELECT
        users.user_idx,
        profiles.term_idx,
        profiles.weight / sum(profiles.weight) OVER (PARTITION BY profiles.idx)
        * sizes.member_count / (sizes.member_count + 20) AS weight
    FROM user_profiles AS profiles
    INNER JOIN users ON profiles.idx = users.user_idx
    INNER JOIN group_sizes AS sizes ON profiles.term_idx = sizes.term_idx
    WHERE users.ratings = 0
)

SELECT weights.user_idx, weights.term_idx, CAST(weights.weight AS FLOAT) AS say
FROM weights
UNION ALL
SELECT weights.user_idx, 0 AS term_idx, CAST(1 - sum(weights.weight) AS FLOAT) AS say
FROM weights
GROUP BY weights.user_idx
ORDER BY user_idx ASC, term_idx ASC

-- name: group_preferences
--   preference(t, i) = sum of the weights of the members' ratings of i / members(t)
-- One row for each group in `newcomers` and each of its top 1,000 items. Stored in `group_likes.liking`.
SELECT
    sizes.term_idx,
    ratings.item_idx,
    CAST(sum(ratings.weight) / sizes.member_count AS FLOAT) AS liking
FROM group_sizes AS sizes
INNER JOIN memberships ON sizes.term_idx = memberships.term_idx
INNER JOIN ratings ON memberships.user_idx = ratings.user_idx
WHERE ratings.weight > 0 AND sizes.term_idx IN (SELECT newcomers.term_idx FROM newcomers)
GROUP BY sizes.term_idx, sizes.member_count, ratings.item_idx
QUALIFY
    row_number() OVER (PARTITION BY sizes.term_idx ORDER BY liking DESC, ratings.item_idx ASC)
    <= 1000
ORDER BY sizes.term_idx ASC, ratings.item_idx ASC

-- name: request_groups
-- When serving: one row for each request of such a user without recent items, and group.
SELECT requests.request, newcomers.term_idx AS key, newcomers.say AS weight
FROM cfsql_requests AS requests
INNER JOIN algorithm.newcomers AS newcomers ON requests.user_idx = newcomers.user_idx
WHERE requests.request NOT IN (SELECT recent.request FROM cfsql_history AS recent WHERE recent.is_recent)
