-- The first step of every neighborhood: the pairs whose similarity is above a threshold. It is the
-- only step of `threshold`, and of `all`, whose threshold is below every similarity.
-- One row for each subject and neighbor.
SELECT
    pairs.subject,
    pairs.other,
    pairs.billionths / 1e9 AS similarity
FROM similarities AS pairs
WHERE pairs.billionths > $threshold_billionths
