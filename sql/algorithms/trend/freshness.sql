-- How new each item is, from its publication time, measured in events and not in days.
--   share = the fraction of all pairs that an item gets on its first day, pooled over the latest 200
--   freshness = 0.5 ^ (share * all pairs since its publication)
-- So freshness halves with each user that an average new item would have had by now: the item's own
-- events then replace the assumption. An item is no newer than its first event, and an item whose
-- publication is after $latest_time, as are placeholders such as 9999-12-31, is not new.
-- launch_share is the fraction of the next pairs that an item is expected to get for being new. In
-- total that is at most twice what new items have had, so an import of many does not fill the lists.
-- One row for each item with a positive freshness.
WITH pairs AS (
    SELECT ratings.item_idx, model.age(ratings.first_at) AS age FROM ratings WHERE ratings.weight > 0
),

published AS (
    SELECT item_times.item_idx, greatest(model.age(item_times.published_at), first_events.age) AS age
    FROM item_times
    LEFT JOIN (SELECT pairs.item_idx, max(pairs.age) AS age FROM pairs GROUP BY pairs.item_idx) AS first_events
        ON item_times.item_idx = first_events.item_idx
    WHERE item_times.published_at <= CAST($latest_time AS TIMESTAMP)
),

-- The number of pairs that are no older than each age, to the minute.
clock AS (
    SELECT floor(pairs.age * 1440) / 1440 AS age, sum(count(*)) OVER (ORDER BY floor(pairs.age * 1440) ASC) AS pair_count
    FROM pairs
    GROUP BY floor(pairs.age * 1440)
),

elapsed AS (
    SELECT
        published.item_idx,
        published.age,
        coalesce(since.pair_count, 0) AS later_pairs,
        coalesce(since.pair_count, 0) - coalesce(after_launch.pair_count, 0) AS launch_pairs
    FROM published
    ASOF LEFT JOIN clock AS since ON published.age > since.age
    ASOF LEFT JOIN clock AS after_launch ON published.age - $launch_days > after_launch.age
),

-- The initial catalog, up to the first day of the events, says nothing about later items.
launches AS (
    SELECT elapsed.*
    FROM elapsed
    WHERE elapsed.age > 0 AND elapsed.age < $period_days - $launch_days
    QUALIFY rank() OVER (ORDER BY elapsed.age ASC) <= 200
),

-- The added user makes the share that of an average item if there is no evidence.
launch_users AS (
    SELECT count(*) + 1 AS user_count
    FROM pairs
    INNER JOIN launches ON pairs.item_idx = launches.item_idx AND pairs.age >= launches.age - $launch_days
),

shares AS (
    SELECT
        launch_users.user_count / (coalesce(sum(launches.launch_pairs), 0) + $item_count) AS item_share,
        launch_users.user_count / (coalesce(max(launches.later_pairs), 0) + $item_count) AS total_share
    FROM launch_users
    LEFT JOIN launches ON true
    GROUP BY launch_users.user_count
),

fresh AS (
    SELECT elapsed.item_idx, round(pow(0.5, shares.item_share * elapsed.later_pairs), 4) AS freshness
    FROM elapsed
    CROSS JOIN shares
)

SELECT
    fresh.item_idx,
    fresh.freshness,
    fresh.freshness * least(shares.item_share, 2 * shares.total_share / sum(fresh.freshness) OVER ()) AS launch_share
FROM fresh
CROSS JOIN shares
WHERE fresh.freshness > 0
