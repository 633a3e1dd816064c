-- Each item's bias and popularity, which every model falls back on.
--   bias(i) = sum(rating - mean) / (count + 5): a damped mean, so one 5 does not top the list
--   popularity(i) = the number of its users, each weighted by any --half-life
-- Where the data has a trend, of half-life $trend:
--   popularity(i) = Σ trend_decay, each times the weight of its rating if ratings are explicit (see sql/algorithms/trend)
-- Sums are rounded because threads add in any order. One row for each item.
WITH totals AS (
    SELECT
        ratings.item_idx,
        count(*) AS ratings,
        sum(ratings.rating - $mean_rating) / (count(*) + 5) AS bias,
        sum(CASE
            WHEN $trend > 0
                THEN
                    CASE WHEN $feedback = 'explicit' THEN greatest(CAST(ratings.weight AS DOUBLE), 1e-2) ELSE 1 END
                    * model.trend_decay(model.age(ratings.last_at) / nullif($trend, 0))
            ELSE model.decay(ratings.last_at, $half_life)
        END) AS popularity
    FROM ratings
    GROUP BY ratings.item_idx
)

SELECT
    item_index.idx AS item_idx,
    item_index.id AS item_id,
    coalesce(totals.ratings, 0) AS ratings,
    coalesce(round(totals.bias, 9), 0) AS bias,
    coalesce(CAST(CAST(totals.popularity AS FLOAT) AS DOUBLE), 0) AS popularity
FROM item_index
LEFT JOIN totals ON item_index.idx = totals.item_idx
ORDER BY item_index.idx ASC
