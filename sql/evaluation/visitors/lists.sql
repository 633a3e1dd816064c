-- The steps that collect lists for the rows of requests.sql, which are `visitors`.

-- name: empty
-- The columns of visitor_lists. No rows.
SELECT 0 AS visitor, trained_items.item_id, 0 AS rank, '' AS method FROM trained_items LIMIT 0

-- name: unused_ids
-- User IDs that the model does not have, for visitors to request lists with. They are made from
-- $candidate_count integers, directly or as UUIDs. NULL is included, so that every type has one.
-- One row for each, with an `id_index` from 0.
WITH candidates AS (
    SELECT coalesce(model.user_id(numbers.n), model.user_id(md5(CAST(numbers.n AS VARCHAR)))) AS user_id
    FROM range($candidate_count) AS numbers (n)
    UNION
    SELECT NULL
)

SELECT row_number() OVER (ORDER BY candidates.user_id ASC) - 1 AS id_index, candidates.user_id
FROM candidates
ANTI JOIN model.users AS users ON candidates.user_id = users.user_id

-- name: sessions
-- A batch for recommend_for: the visitors from $start on, one for each unused ID.
SELECT visitors.visitor, unused_ids.user_id, visitors.recent, visitors.excluding
FROM visitors
INNER JOIN unused_ids ON visitors.visitor = unused_ids.id_index + $start

-- name: with_users
-- One row for each visitor and rank, with the visitor's user_id.
FROM visitor_lists INNER JOIN visitors USING (visitor)
