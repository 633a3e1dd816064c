-- The mean rating of each subject, or of each feature: `side` is `cells`, with that column as idx.
-- Rounded, so that 4.2, 4.2 and 4.2 deviate from their mean by exactly 0.
-- One row for each idx that has a rating.
SELECT
    side.idx,
    count(*) AS size,
    round(avg(side.rating), 12) AS mean
FROM side
GROUP BY side.idx
