-- The top $k of the baseline $method: items by descending user count, with ties broken by item_id.
-- recent-popular uses the decayed count. most-bought ranks the user's history first, by event count
-- and then by recency. One row for each user and rank.
WITH ranking AS (
    SELECT
        items.item_id,
        row_number() OVER (
            ORDER BY
                if($method = 'recent-popular', items.recent_users, 0) DESC,
                items.users DESC,
                items.item_id ASC
        ) AS popularity_rank
    FROM item_popularity AS items
),

history_sizes AS (
    SELECT scored_users.user_id, count(histories.item_id) AS history_size
    FROM scored_users
    LEFT JOIN histories ON scored_users.user_id = histories.user_id
    GROUP BY scored_users.user_id
),

candidates AS (
    SELECT scored.user_id, ranking.item_id, ranking.popularity_rank, NULL AS events, NULL AS last_at
    FROM history_sizes AS scored
    INNER JOIN ranking ON ranking.popularity_rank <= $k + scored.history_size  -- k survive the anti join
    ANTI JOIN histories
        ON
            scored.user_id = histories.user_id AND ranking.item_id = histories.item_id
            AND (histories.seen OR (histories.rejected AND $seen = 'exclude'))
    WHERE $seen <> 'only'
    UNION ALL
    SELECT histories.user_id, ranking.item_id, ranking.popularity_rank, histories.events, histories.last_at
    FROM histories
    INNER JOIN ranking ON histories.item_id = ranking.item_id
    WHERE $seen <> 'exclude' AND histories.seen
)

SELECT
    candidates.user_id,
    candidates.item_id,
    row_number() OVER (
        PARTITION BY candidates.user_id
        ORDER BY
            if($method = 'most-bought', candidates.events, 0) DESC NULLS LAST,
            if($method = 'most-bought', candidates.last_at, NULL) DESC NULLS LAST,
            candidates.popularity_rank ASC
    ) AS rank,
    $method AS method
FROM candidates
QUALIFY rank <= $k
