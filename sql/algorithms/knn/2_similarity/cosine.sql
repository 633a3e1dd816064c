-- The cosine of the angle between two subjects' whole vectors, a missing rating counting as 0.
--   similarity = Σxy / (norm(x) * norm(y))
-- One row for each overlap.
SELECT
    pairs.*,
    pairs.sum_xy / (x.norm * y.norm) AS similarity
FROM overlapping AS pairs
INNER JOIN norms AS x ON pairs.subject = x.subject
INNER JOIN norms AS y ON pairs.other = y.subject
