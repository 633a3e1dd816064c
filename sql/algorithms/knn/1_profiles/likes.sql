-- By default, lists use the ratings' weights instead of their values. A dislike has weight 0.
-- Sharing a common feature is weak evidence, so a feature is discounted by its rating count, size(f).
--   preference(s, f) = weight(s, f) / size(f)^0.25
-- One row for each subject, with the length of its vector of preferences.
SELECT
    cells.subject,
    sqrt(sum(cells.weight * cells.weight / sqrt(features.size))) AS norm
FROM cells
INNER JOIN features ON cells.feature = features.idx
GROUP BY cells.subject
