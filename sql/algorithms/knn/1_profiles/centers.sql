-- What is subtracted from each rating: center(s, f) = center(s) + center(f).
--   mean:     the subject's mean, so that strict and lenient raters are comparable
--   baseline: overall mean + bias(s) + bias(f), which removes both biases. Each side has half the mean.
--   none:     0
-- One row for each subject, or for each feature.
SELECT
    means.*,
    CASE $center
        WHEN 'mean' THEN means.mean
        WHEN 'baseline' THEN $mean_rating / 2 + biases.bias
        ELSE 0
    END AS center
FROM means
INNER JOIN biases ON means.idx = biases.idx
