-- A model's input for each visitor, oldest item first: `items` and `ratings` for a basket, and the
-- same as `recent` likes and `excluding` dislikes for a session. One row for each scored user.
WITH visits AS (
    SELECT
        histories.user_id,
        list(
            {
                item: CAST(histories.item_id AS VARCHAR),
                rating: histories.rating,
                liked: NOT $explicit OR model.weight(histories.rating) > 0
            }
            ORDER BY histories.last_at ASC, histories.step ASC, histories.item_id ASC
        ) AS events
    FROM histories
    GROUP BY histories.user_id
)

SELECT
    row_number() OVER (ORDER BY scored_users.user_id ASC) - 1 AS visitor,
    scored_users.user_id,
    [event.item FOR event IN visits.events] AS items,
    [event.rating FOR event IN visits.events] AS ratings,
    [event.item FOR event IN visits.events IF event.liked] AS recent,
    [event.item FOR event IN visits.events IF NOT event.liked] AS excluding
FROM scored_users
LEFT JOIN visits ON scored_users.user_id = visits.user_id
