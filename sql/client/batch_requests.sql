-- The requests of a batch from Python. IDs are text, which Arrow holds whatever their type.

-- name: users
-- One row for each distinct user, in id order.
SELECT
    CAST(requests.user_key AS VARCHAR) AS user_id,
    coalesce(users.user_idx, -1) AS user_idx,
    CAST(model.item_list(requests.among) AS VARCHAR[]) AS among,
    CAST(model.item_list(requests.excluding) AS VARCHAR[]) AS excluding,
    CAST(model.item_list(requests.pins) AS VARCHAR[]) AS pinned,
    CAST(model.item_list(requests.recent_ids) AS VARCHAR[]) AS recent
FROM cfsql_user_table AS requests
LEFT JOIN model.users AS users ON requests.user_key = users.user_id
ORDER BY requests.request ASC

-- name: scorer_input
-- The requests of #users, as the batch scorer takes them. One row for each.
SELECT requests.request, requests.user_idx, CASE WHEN len(requests.recent) > 0 THEN model.item_list(requests.recent) END AS recent
FROM cfsql_input AS requests

-- name: promotion
-- The size of a list, its quota, and those of the items $promoted that are also in $eligible. One row.
SELECT
    model.list_size($n) AS size,
    model.quota(model.list_size($n), $promote_fraction) AS quota,
    list(CAST(promoted.item_id AS VARCHAR)) AS item_ids
FROM ($promoted) AS promoted
SEMI JOIN ($eligible) AS eligible ON promoted.item_idx = eligible.item_idx

-- name: items
-- One row for each distinct item that the model knows.
SELECT
    CAST(requests.item_id AS VARCHAR) AS item_id,
    CAST(requests.among AS VARCHAR[]) AS among,
    CAST(requests.excluding AS VARCHAR[]) AS excluding
FROM ({{ serving/similar/requests.sql#item_table }}) AS requests
