-- Pearson's correlation over the n features that two subjects share, about their means on those.
--   similarity = (n Σxy - Σx Σy) / sqrt((n Σxx - Σx Σx) * (n Σyy - Σy Σy))
-- It is undefined where either side does not vary, which rounding error must not hide.
-- One row for each overlap.
WITH moments AS (
    SELECT
        pairs.*,
        pairs.overlap * pairs.sum_xy - pairs.sum_x * pairs.sum_y AS covariance,
        pairs.overlap * pairs.sum_xx - pairs.sum_x * pairs.sum_x AS variance_x,
        pairs.overlap * pairs.sum_yy - pairs.sum_y * pairs.sum_y AS variance_y
    FROM overlapping AS pairs
)

SELECT
    moments.*,
    CASE
        WHEN
            moments.variance_x > 1e-12 * moments.overlap * moments.sum_xx
            AND moments.variance_y > 1e-12 * moments.overlap * moments.sum_yy
            THEN moments.covariance / sqrt(moments.variance_x * moments.variance_y)
    END AS similarity
FROM moments
