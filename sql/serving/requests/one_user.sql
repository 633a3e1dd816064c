-- The request of a call for one user. $n, $seen and $pinned are its arguments, or constants if it has none.
-- One row.
SELECT 0 AS request, coalesce(users.user_idx, -1) AS user_idx, arguments.*
FROM (
    SELECT
        model.user_id(user),
        model.list_size($n),
        model.must_be_seen($seen),
        model.item_list(model.checked_list('pinned', $pinned)),
        model.item_list(model.checked_list('recent', recent))
) AS arguments (user_id, size, must_be_seen, pinned, recent)
LEFT JOIN model.users AS users ON model.user_key(arguments.user_id) = users.user_id
