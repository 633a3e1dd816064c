-- Cosine with every missing rating filled in by a mean, without a dense matrix.
-- Each vector is a + b(f) + value(f) (see norms.sql). Multiplied out, only Σxy needs the join:
--   dot = feature_count a(x) a(y) + (a(x) + a(y)) Σb + Σbb   both fills
--       + a(x) Σy + a(y) Σx + Σxb + Σyb                      one's fill, the other's ratings
--       + Σxy                                                both ratings
-- One row for each overlap.
SELECT
    pairs.*,
    (
        x.feature_count * x.a * y.a + (x.a + y.a) * x.sum_b + x.sum_bb
        + x.a * y.sum_x + y.a * x.sum_x + x.sum_xb + y.sum_xb
        + pairs.sum_xy
    ) / (x.norm * y.norm) AS similarity
FROM overlapping AS pairs
INNER JOIN norms AS x ON pairs.subject = x.subject
INNER JOIN norms AS y ON pairs.other = y.subject
