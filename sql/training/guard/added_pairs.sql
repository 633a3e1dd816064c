-- The new model's pairs that are later than $old_through or have a user whom the old model lacks:
-- their users, their items that the old model lacks, and the mean over those users of the fraction
-- of their items that it has. One row.
WITH added AS (
    SELECT ratings.user_idx, ratings.item_idx, old_items.id IS NOT NULL AS is_known
    FROM model.ratings AS ratings
    INNER JOIN model.users AS users ON ratings.user_idx = users.user_idx
    INNER JOIN model.items AS items ON ratings.item_idx = items.item_idx
    LEFT JOIN old_users ON CAST(users.user_id AS VARCHAR) = old_users.id
    LEFT JOIN old_items ON CAST(items.item_id AS VARCHAR) = old_items.id
    WHERE old_users.id IS NULL OR ratings.last_at > CAST($old_through AS TIMESTAMP)
),

added_users AS (
    SELECT avg(CAST(added.is_known AS INTEGER)) AS known_fraction FROM added GROUP BY added.user_idx
)

SELECT
    count(*) AS user_count,
    (SELECT count(DISTINCT added.item_idx) FROM added WHERE NOT added.is_known) AS unknown_item_count,
    avg(added_users.known_fraction) AS known_fraction
FROM added_users
