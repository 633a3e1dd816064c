-- The user counts from which `trending` ranks items.

-- name: period
-- The days that `trending` looks back from $data_through. One row.
SELECT CASE
    WHEN NOT days > 0 THEN error('days must be above 0')
    ELSE CAST(coalesce(days, $default_days) AS DOUBLE)
END AS cfsql_days

-- name: counts
-- Each item's users in the last period, and the sum of its users in each of the four before it.
-- An item that the user later returned or disliked does not count, nor does an event after $data_through.
-- In the totals of all items, a period's most active user counts at most three times as much as the
-- next. One row for each item that has any.
WITH cfsql_periods AS (
    SELECT DISTINCT
        ratings.user_idx, ratings.item_idx, floor(model.age(events.timestamp) / period.cfsql_days) AS periods_back
    FROM cfsql_period AS period
    CROSS JOIN ($events) AS events
    INNER JOIN model.users AS users ON model.user_key(events.user_id) = users.user_id
    INNER JOIN model.items AS items ON model.item_key(events.item_id) = items.item_id
    INNER JOIN model.ratings AS ratings ON users.user_idx = ratings.user_idx AND items.item_idx = ratings.item_idx
    WHERE
        periods_back BETWEEN 0 AND 4 AND ratings.weight > 0
        AND coalesce(events.timestamp <= CAST($data_through AS TIMESTAMP), true)
        -- As one condition, since DuckDB 1.4 drops every row for a filter on a column of NULLs alone.
        AND CASE WHEN list_contains($negative_event_types, lower(events.event)) THEN 0 ELSE model.weight(events.rating) END > 0
),

cfsql_totals AS (
    SELECT
        sum(totals.pair_count) FILTER (totals.periods_back = 0) AS current_count,
        sum(totals.pair_count) FILTER (totals.periods_back > 0) AS previous_count
    FROM (
        SELECT
            activity.periods_back,
            sum(activity.pair_count)
            - coalesce(greatest(max(activity.pair_count) - 3 * max(activity.pair_count, 2)[2], 0), 0) AS pair_count
        FROM (
            SELECT periods.periods_back, count(*) AS pair_count
            FROM cfsql_periods AS periods
            GROUP BY periods.periods_back, periods.user_idx
        ) AS activity
        GROUP BY activity.periods_back
    ) AS totals
)

SELECT
    periods.item_idx,
    count(*) FILTER (periods.periods_back = 0) AS current_count,
    count(*) FILTER (periods.periods_back > 0) AS previous_count,
    any_value(totals.current_count) AS current_total,
    coalesce(any_value(totals.previous_count), 0) AS previous_total
FROM cfsql_periods AS periods
CROSS JOIN cfsql_totals AS totals
GROUP BY periods.item_idx
