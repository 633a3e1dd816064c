-- Three users of $fold, selected by percentile of activity and never by result, with their top-rated
-- training items (algorithm NULL) and their lists. One row for each user, list and item.
WITH ordered AS (
    SELECT
        test_users.*,
        row_number() OVER (ORDER BY test_users.trained_on ASC, test_users.test_user ASC) AS activity_rank,
        count(*) OVER () AS total
    FROM test_users
    WHERE test_users.known AND test_users.relevant > 0
),

selected AS (
    SELECT ordered.*
    FROM ordered
    WHERE ordered.activity_rank IN (
        ceil(0.2 * ordered.total), ceil(0.5 * ordered.total), ceil(0.8 * ordered.total)
    )
),

item_rows AS (
    SELECT selected.activity_rank, listed.algorithm, listed.item_id, listed.rank, listed.hit
    FROM selected
    INNER JOIN list_items AS listed ON selected.test_user = listed.test_user
    WHERE listed.fold = $fold
    UNION ALL
    SELECT
        selected.activity_rank,
        NULL AS algorithm,
        histories.item_id,
        row_number() OVER (
            PARTITION BY selected.activity_rank
            ORDER BY histories.rating DESC, histories.last_at DESC, histories.item_id ASC
        ) AS rank,
        false AS hit
    FROM selected
    INNER JOIN histories ON selected.user_id = histories.user_id AND NOT histories.rejected
)

SELECT
    CAST(selected.test_user AS VARCHAR) AS user_id,
    selected.trained_on,
    selected.relevant,
    item_rows.algorithm,
    coalesce(CAST(titles.title AS VARCHAR), CAST(item_rows.item_id AS VARCHAR)) AS title,
    item_rows.hit
FROM item_rows
INNER JOIN selected ON item_rows.activity_rank = selected.activity_rank
LEFT JOIN cfsql_titles AS titles ON item_rows.item_id = titles.item_id
WHERE item_rows.rank <= 10
ORDER BY item_rows.activity_rank ASC, item_rows.rank ASC
