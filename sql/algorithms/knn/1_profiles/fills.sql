-- Imputation: the deviation that a missing rating is taken to have. It is 0, unless ratings are
-- filled in with the subject's mean or with the feature's mean and then centered:
--   fill(s, f) = fill(s) + fill(f)
-- One row for each row of `side`, which is the table of subjects or that of features.
SELECT
    side.idx,
    CASE
        WHEN $imputes_side_mean THEN side.mean - side.center
        WHEN $is_imputed THEN 0 - side.center
        ELSE 0
    END AS fill
FROM side
