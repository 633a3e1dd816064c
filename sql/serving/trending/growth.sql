-- The factor by which each item's fraction of all users has grown, at the least: the lower bound of
-- Wilson's interval at three standard errors, for one user fewer, so that noise lifts almost no
-- item above 1. With k = current_count - 1 and n = current_count + previous_count:
--   low = (k + 4.5 - 3 √(k (n - k) / n + 2.25)) / (n + 9)
--   growth = odds(low) / (current_total / previous_total)
-- One row for each item that has counts.
SELECT
    bounds.item_idx,
    round(bounds.low / (1 - bounds.low) * bounds.previous_total / bounds.current_total, 9) AS growth
FROM (
    SELECT counts.*, (counts.k + 4.5e0 - 3 * sqrt(counts.k * (counts.total - counts.k) / counts.total + 2.25e0)) / (counts.total + 9) AS low
    FROM (
        SELECT counts.*, greatest(counts.current_count - 1, 0) AS k, counts.current_count + counts.previous_count AS total FROM cfsql_counts AS counts
    ) AS counts
) AS bounds
