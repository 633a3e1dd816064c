-- Detects old users who reappear under new ids.
-- name: added_users
-- The new model's users whom the old model lacks. One row for each who has ratings.
SELECT users.user_idx
FROM model.users AS users
ANTI JOIN old_users ON CAST(users.user_id AS VARCHAR) = old_users.id
WHERE users.ratings > 0

-- name: counts
-- How many of the new model's added users repeat an old user's data, by each of two signatures:
-- the MinHash sketch of a history, and the item and time of a pair up to $old_through. A user is a
-- copy if most of their signatures belong to exactly one old user, which at most 1/e of random
-- signatures do. One row for each type of signature that an added user has.
WITH signatures AS (
    SELECT 'history' AS signature_type, sketches.user_idx, sketches.sketch AS signature FROM sketches
    UNION ALL
    SELECT 'pair', ratings.user_idx, hash(ratings.item_idx, ratings.last_at)
    FROM model.ratings AS ratings
    WHERE ratings.last_at <= CAST($old_through AS TIMESTAMP)
),

added_signatures AS (
    SELECT signatures.*
    FROM signatures
    SEMI JOIN added_users ON signatures.user_idx = added_users.user_idx
),

unique_old_signatures AS (
    SELECT signatures.signature
    FROM signatures
    SEMI JOIN added_signatures ON signatures.signature = added_signatures.signature
    ANTI JOIN added_users ON signatures.user_idx = added_users.user_idx
    GROUP BY signatures.signature
    HAVING count(*) = 1
),

users AS (
    SELECT added.signature_type, 2 * count(matches.signature) > count(*) AS is_copy
    FROM added_signatures AS added
    LEFT JOIN unique_old_signatures AS matches ON added.signature = matches.signature
    GROUP BY added.signature_type, added.user_idx
)

SELECT count(*) AS user_count, count(*) FILTER (users.is_copy) AS copy_count
FROM users
GROUP BY users.signature_type
ORDER BY copy_count DESC, user_count ASC
