-- Backtests a list of best-sellers for each of the $half_lives, on each of the latest $window_count
-- windows. $decay is a section of sql/algorithms/trend/decay.sql.
-- A window is $horizon_days long or, on a sparse log, long enough for all windows to have 3,000 pairs,
-- up to $max_window_days.
--   gain = Σ over the windows of the DCG of the top 30 at its start, on the pairs that began in it
-- A user's total weight in a window is the square root of their pair count. The list mostly serves new
-- users, so that weight is multiplied by 0.3 for a user who has an earlier pair. One row.
WITH aged AS NOT MATERIALIZED (
    SELECT
        pairs.user_id,
        pairs.item_id,
        model.age(pairs.first_at) AS age,
        CASE WHEN $explicit THEN CAST(model.weight(pairs.rating) AS DOUBLE) ELSE 1 END AS weight
    FROM pairs
    WHERE model.weight(pairs.rating) > 0
),

window_length AS (
    SELECT least(greatest($horizon_days, max(latest.age) / $window_count), $max_window_days) AS days
    FROM (SELECT aged.age FROM aged ORDER BY aged.age ASC LIMIT 3000) AS latest
),

-- Window 0 is the latest. All pairs before the windows have the number $window_count.
windowed AS NOT MATERIALIZED (
    SELECT aged.*, window_length.days, least(floor(aged.age / window_length.days), $window_count) AS window_number
    FROM aged
    CROSS JOIN window_length
),

tested AS (
    SELECT windowed.*, count(*) OVER (PARTITION BY windowed.user_id, windowed.window_number) AS user_pairs
    FROM windowed
    WHERE windowed.window_number < $window_count
),

arrivals AS (
    SELECT windowed.user_id, max(windowed.window_number) AS window_number FROM windowed GROUP BY windowed.user_id
),

-- As evidence, a user counts as at most 5 pairs in a window.
outcomes AS (
    SELECT
        tested.window_number,
        tested.item_id,
        sum(
            tested.weight / sqrt(tested.user_pairs) * CASE WHEN arrivals.window_number = tested.window_number THEN 1 ELSE 0.3e0 END
        ) AS gain,
        sum(least(5e0 / tested.user_pairs, 1)) AS pairs
    FROM tested
    INNER JOIN arrivals ON tested.user_id = arrivals.user_id
    GROUP BY tested.window_number, tested.item_id
),

-- Similar times before the end of a window form one group, which saves most calls of pow.
buckets AS (
    SELECT
        windowed.item_id,
        windowed.window_number,
        windowed.days,
        round(2 * ln(greatest(windowed.age - windowed.window_number * windowed.days, 1e-3))) AS log_offset,
        sum(windowed.weight) AS users
    FROM windowed
    GROUP BY
        windowed.item_id, windowed.window_number, windowed.days,
        round(2 * ln(greatest(windowed.age - windowed.window_number * windowed.days, 1e-3)))
),

-- Only an item that is popular over all time or in the windows can be in a list.
candidates AS (
    SELECT
        buckets.item_id,
        row_number() OVER (ORDER BY round(sum(buckets.users), 6) DESC, buckets.item_id ASC) AS overall_rank,
        row_number() OVER (
            ORDER BY
                round(sum(buckets.users / ($window_count + buckets.window_number + exp(buckets.log_offset / 2) / buckets.days)), 6) DESC,
                buckets.item_id ASC
        ) AS recent_rank
    FROM buckets
    GROUP BY buckets.item_id
),

earlier AS (
    SELECT
        windows.window_number,
        buckets.item_id,
        round(2 * ln((buckets.window_number - windows.window_number - 1) * buckets.days + exp(buckets.log_offset / 2))) AS log_age,
        sum(buckets.users) AS users
    FROM buckets
    INNER JOIN candidates ON buckets.item_id = candidates.item_id
    INNER JOIN (SELECT outcomes.window_number FROM outcomes GROUP BY outcomes.window_number) AS windows
        ON buckets.window_number > windows.window_number
    WHERE candidates.overall_rank <= 100 OR candidates.recent_rank <= 1000
    GROUP BY
        windows.window_number, buckets.item_id,
        round(2 * ln((buckets.window_number - windows.window_number - 1) * buckets.days + exp(buckets.log_offset / 2)))
),

half_lives AS (SELECT unnest($half_lives) AS half_life),

rankings AS (
    SELECT
        half_lives.half_life,
        earlier.window_number,
        earlier.item_id,
        row_number() OVER (
            PARTITION BY half_lives.half_life, earlier.window_number
            ORDER BY round(sum(earlier.users * $decay), 6) DESC, earlier.item_id ASC
        ) AS item_rank
    FROM earlier
    CROSS JOIN half_lives
    GROUP BY half_lives.half_life, earlier.window_number, earlier.item_id
),

gains AS (
    SELECT rankings.half_life, round(sum(outcomes.gain / ln(rankings.item_rank + 1)), 6) AS gain
    FROM rankings
    INNER JOIN outcomes ON rankings.window_number = outcomes.window_number AND rankings.item_id = outcomes.item_id
    WHERE rankings.item_rank <= 30
    GROUP BY rankings.half_life
)

SELECT list(gains.half_life) AS half_lives, list(gains.gain) AS gains, max(evidence.pairs) AS pairs
FROM gains
CROSS JOIN (SELECT round(sum(outcomes.pairs)) AS pairs FROM outcomes) AS evidence
