-- The macro model.user_requests: the requests of `recommend_for`, with each user's rules.
-- A user's pinned items come before the call's.
-- The `depth` most popular items fill the list, whatever the history and the rules remove.
-- One row for each distinct user.
WITH cfsql_input_users AS NOT MATERIALIZED (FROM query_table(users_table))

SELECT
    user_table.request,
    model.user_out(user_table.user_key) AS user_id,
    coalesce(users.user_idx, -1) AS user_idx,
    arguments.size,
    arguments.must_be_seen,
    arguments.promotes AS has_promotion,
    user_table.has_among,
    model.item_list(user_table.among) AS among,
    model.item_list(user_table.excluding) AS excluding,
    list_concat(model.item_list(user_table.pins), arguments.pinned) AS pinned,
    model.item_list(user_table.recent_ids) AS recent,
    user_table.has_among OR len(user_table.excluding) + len(user_table.pins) + len(user_table.recent_ids) > 0 AS has_rules,
    CASE
        WHEN arguments.reranks OR arguments.promotes THEN $item_count
        ELSE arguments.size + coalesce(users.ratings, 0) + $max_rejected_count + len(user_table.excluding) + len(user_table.recent_ids)
    END AS depth
FROM (
    SELECT
        model.list_size(n),
        model.must_be_seen(seen),
        model.item_list(model.checked_list('pinned', pinned)),
        model.has_reranking(boost, cap_by, cap, diversity),
        has_promotion
) AS arguments (size, must_be_seen, pinned, reranks, promotes)
CROSS JOIN ({{ serving/requests/user_table.sql }}) AS user_table
LEFT JOIN model.users AS users ON user_table.user_key = users.user_id
