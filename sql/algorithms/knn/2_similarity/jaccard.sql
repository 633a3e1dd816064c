-- Jaccard's index, which ignores the values of the ratings.
--   similarity = features that both have / features that either has
-- One row for each overlap.
SELECT
    pairs.*,
    CAST(pairs.overlap AS DOUBLE) / (x.size + y.size - pairs.overlap) AS similarity
FROM overlapping AS pairs
INNER JOIN subjects AS x ON pairs.subject = x.idx
INNER JOIN subjects AS y ON pairs.other = y.idx
