-- Lists for requests that have no rules and no recent items.

-- name: all_users
-- One row for each user. The ID numbers the request, so that a filter on the view reaches this scan.
SELECT model.user_key(users.user_id) AS request, users.user_idx, users.ratings
FROM model.users AS users
WHERE users.is_public

-- name: requests
-- A request for a list of $size for each row of $users, which has request, user_idx and ratings. One row for each.
SELECT
    users.request, users.user_idx, $size AS size, false AS must_be_seen,
    model.item_list(NULL) AS among, model.item_list(NULL) AS pinned, $size + users.ratings + $max_rejected_count AS depth
FROM ($users) AS users

-- name: lists
-- Nothing is materialized, so that a filter on `request` reaches every scan. One row for each request and rank.
WITH cfsql_requests AS NOT MATERIALIZED ({{ serving/lists/without_rules.sql#requests }}),

cfsql_items AS NOT MATERIALIZED (FROM model.item_rows),

cfsql_history AS NOT MATERIALIZED ($history),

cfsql_sums AS NOT MATERIALIZED ($sums),

cfsql_ranked AS NOT MATERIALIZED ({{ serving/candidates/scored.sql#candidates }})

{{ serving/lists/top_n.sql }}
