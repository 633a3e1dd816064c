-- The size and the scale of the ratings. One row.
SELECT
    count(*) AS rating_count,
    avg(pairs.rating) AS mean_rating,
    stddev_pop(pairs.rating) AS spread,
    min(pairs.rating) AS lowest_rating,
    max(pairs.rating) AS highest_rating,
    exp(avg(CASE WHEN $implicit THEN ln(pairs.rating) END)) AS geometric_mean,
    min(pairs.events = 1 AND pairs.seen) AS single_events,
    CAST(min(pairs.first_at) AS VARCHAR) AS min_time,
    CAST(max(pairs.last_at) AS VARCHAR) AS max_time
FROM pairs
