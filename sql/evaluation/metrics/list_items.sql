-- The top $k of one algorithm's lists, with each item marked as a hit or a miss.
-- One row for each rank of each user who has a relevant item.
SELECT
    CAST($algorithm AS VARCHAR) AS algorithm,
    $fold AS fold,
    test_users.test_user,
    lists.item_id,
    CAST(lists.rank AS INTEGER) AS rank,
    relevant_pairs.item_id IS NOT NULL AS hit,
    lists.method <> $method AS fallback,
    trained_items.users AS popularity
FROM cfsql_output AS lists
INNER JOIN test_users ON lists.user_id IS NOT DISTINCT FROM test_users.user_id
LEFT JOIN relevant_pairs
    ON test_users.test_user = relevant_pairs.test_user AND lists.item_id = relevant_pairs.item_id
LEFT JOIN trained_items ON lists.item_id = trained_items.item_id
WHERE lists.rank <= $k AND test_users.relevant > 0
