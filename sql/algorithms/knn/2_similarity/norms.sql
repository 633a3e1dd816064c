-- The norm of each subject's whole vector, including the imputed ratings, and the sums behind it.
-- At feature f that vector is a + b(f) + value(f), with a = fill(s) and b = fill(f), so
--   norm^2 = sum over all features of (a + b)^2 + sum over rated ones of value * (value + 2a + 2b)
-- With zero fill, a and b are 0 and this is the usual sum of squares.
-- One row for each subject. The norm of a zero vector is NULL.
WITH fill_totals AS (
    SELECT
        count(*) AS feature_count,
        sum(feature_fills.fill) AS sum_b,
        sum(feature_fills.fill * feature_fills.fill) AS sum_bb
    FROM feature_fills
),

totals AS (
    SELECT
        profiles.subject,
        sum(profiles.value) AS sum_x,
        sum(profiles.value * profiles.value) AS sum_xx,
        sum(profiles.value * feature_fills.fill) AS sum_xb
    FROM profiles
    INNER JOIN feature_fills ON profiles.feature = feature_fills.idx
    GROUP BY profiles.subject
),

squares AS (
    SELECT
        totals.*,
        fill_totals.*,
        fills.fill AS a,
        fills.fill * (fills.fill * fill_totals.feature_count + 2 * fill_totals.sum_b) + fill_totals.sum_bb
        + totals.sum_xx + 2 * (fills.fill * totals.sum_x + totals.sum_xb) AS square
    FROM totals
    INNER JOIN subject_fills AS fills ON totals.subject = fills.idx
    CROSS JOIN fill_totals
)

SELECT
    squares.*,
    -- Below this bound, the square is the rounding error of a zero vector.
    CASE WHEN squares.square > 1e-18 + 1e-12 * squares.sum_xx THEN sqrt(squares.square) END AS norm
FROM squares
