-- The shortlists of the user indexes $first to $last. The index -1 stands for every unknown user.
-- name: empty
-- The columns of a model's shortlists. No rows.
SELECT
    0 AS user_idx,
    CAST(0 AS SMALLINT) AS rank,
    0 AS item_idx,
    CAST(0 AS TINYINT) AS tier,
    CAST(0 AS FLOAT) AS score
WHERE false

-- name: requests
-- The batch scorer's requests. One row for each user.
SELECT
    users.user_idx - $first + 1 AS request, CAST(users.user_idx AS INTEGER) AS user_idx,
    CAST(NULL AS INTEGER[]) AS recent
FROM generate_series($first, $last) AS users (user_idx)

-- name: unscored_users
-- The users for whom the batch scorer returned no list in batch_lists. One row for each.
SELECT all_users.user_idx AS request, all_users.user_idx, all_users.ratings
FROM (SELECT users.user_idx, users.ratings FROM model.users AS users UNION ALL SELECT -1, 0) AS all_users
ANTI JOIN batch_lists ON all_users.user_idx = batch_lists.request + $first - 1 AND batch_lists.rank = 1
WHERE all_users.user_idx BETWEEN $first AND $last

-- name: rows
-- Each user's best unseen items: the batch scorer's, which come in order, or else those that SQL
-- scores. One row for each user and rank, grouped by user so that a lookup reads few blocks.
SELECT batch.request + $first - 1 AS user_idx, batch.rank, batch.item_idx, batch.tier, batch.score
FROM batch_lists AS batch
UNION ALL
(
    SELECT lists.request AS user_idx, lists.rank, items.item_idx, lists.tier, lists.score
    FROM scored_lists AS lists
    INNER JOIN model.items AS items ON lists.id = items.item_id
    ORDER BY user_idx ASC, rank ASC
)
