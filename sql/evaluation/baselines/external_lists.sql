-- Another recommender's lists, whose ranks are `raw_rank`.

-- name: invalid_rank
-- One rank that is not a non-negative integer, or no rows if all are valid.
SELECT coalesce(CAST(lists.raw_rank AS VARCHAR), '') AS rank
FROM lists
WHERE NOT coalesce(regexp_full_match(CAST(lists.raw_rank AS VARCHAR), '\d{1,15}(\.0+)?'), false)
LIMIT 1

-- name: normalized
-- Ranks may start at 0. A repeated item counts once, at its best rank, and tied items get
-- consecutive ranks, so that a top k has at most k items. One row for each user and item.
WITH best_ranks AS (
    SELECT
        lists.trained_user AS user_id,
        lists.trained_item AS item_id,
        min(CAST(lists.raw_rank AS BIGINT)) AS rank
    FROM lists
    GROUP BY lists.trained_user, lists.trained_item, lists.item_id
),

numbered AS (
    SELECT
        best_ranks.user_id,
        best_ranks.item_id,
        best_ranks.rank + if(min(best_ranks.rank) OVER () = 0, 1, 0) AS rank,
        row_number() OVER (
            PARTITION BY best_ranks.user_id ORDER BY best_ranks.rank ASC, best_ranks.item_id ASC
        ) AS position
    FROM best_ranks
    WHERE best_ranks.user_id IS NOT NULL
)

SELECT
    numbered.user_id,
    numbered.item_id,
    CAST(numbered.position + max(greatest(numbered.rank - numbered.position, 0)) OVER earlier_rows AS BIGINT)
        AS rank,
    CAST(NULL AS VARCHAR) AS method
FROM numbered
WINDOW earlier_rows AS (PARTITION BY numbered.user_id ORDER BY numbered.position ASC)

-- name: filtered
-- The lists of #normalized, with only `eligible_items`. Each item moves up by the number of items
-- removed above it. One row for each user and item.
WITH marked AS (
    SELECT lists.*, eligible_items.item_id IS NOT NULL AS is_eligible
    FROM lists
    LEFT JOIN eligible_items ON lists.item_id = eligible_items.item_id
)

SELECT
    marked.* REPLACE (
        marked.rank - count(*) FILTER (NOT marked.is_eligible) OVER (
            PARTITION BY marked.user_id ORDER BY marked.rank ASC
        ) AS rank
    )
FROM marked
QUALIFY marked.is_eligible

-- name: shortened
-- The number of scored users whose list the filter left with fewer than $k items, or than the number
-- of eligible items if that is lower. One row.
WITH sizes AS (
    SELECT count(*) AS original_size, count(eligible_items.item_id) AS filtered_size
    FROM lists
    SEMI JOIN scored_users ON lists.user_id = scored_users.user_id
    LEFT JOIN eligible_items ON lists.item_id = eligible_items.item_id
    GROUP BY lists.user_id
)

SELECT count(*) AS list_count
FROM sizes
WHERE sizes.filtered_size < least(sizes.original_size, $k, (SELECT count(*) FROM eligible_items))
