-- Each subject as two sparse vectors, which is what gets compared.
--   value: its ratings, as deviation(s, f) - fill(s, f). So a missing one is 0, and needs no row.
--   preference: its likes (see likes.sql), scaled to length 1, so that a dot product is a cosine.
-- One row for each rating.
SELECT
    deviations.subject,
    deviations.feature,
    deviations.deviation - subject_fills.fill - feature_fills.fill AS value,
    CASE
        WHEN likes.norm > 0 THEN deviations.weight / sqrt(sqrt(features.size)) / likes.norm
        ELSE 0
    END AS preference
FROM deviations
INNER JOIN features ON deviations.feature = features.idx
INNER JOIN subject_fills ON deviations.subject = subject_fills.idx
INNER JOIN feature_fills ON deviations.feature = feature_fills.idx
INNER JOIN likes ON deviations.subject = likes.subject
