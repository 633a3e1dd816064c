-- Centering: the difference between each rating and its center.
--   deviation(s, f) = rating(s, f) - center(s) - center(f)
-- One row for each rating, sorted by feature, which is how predictions look them up.
SELECT
    cells.subject,
    cells.feature,
    cells.rating - subjects.center - features.center AS deviation,
    cells.weight
FROM cells
INNER JOIN subjects ON cells.subject = subjects.idx
INNER JOIN features ON cells.feature = features.idx
ORDER BY cells.feature ASC, cells.subject ASC
