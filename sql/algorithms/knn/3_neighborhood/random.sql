-- Random neighbors: a baseline that measures the benefit of choosing the most similar ones.

-- name: keys
-- Each pair gets a random key, the product of two draws modulo a prime. Models store it as `lot`.
-- One row for each subject and possible neighbor.
SELECT
    pairs.subject,
    pairs.other,
    pairs.similarity,
    CAST((x.draw + 1) * y.draw % 2147483647 AS INTEGER) AS lot
FROM above_threshold AS pairs
INNER JOIN draws AS x ON pairs.subject = x.subject
INNER JOIN draws AS y ON pairs.other = y.subject

-- name: top
-- One row for each subject and each of its first $top_k neighbors by that key, with ties by index.
WITH ranked AS (
    SELECT
        pairs.*,
        row_number() OVER (PARTITION BY pairs.subject ORDER BY pairs.lot * 2147483648 + pairs.other ASC) AS rank
    FROM eligible AS pairs
)

SELECT ranked.subject, ranked.other, ranked.similarity, ranked.lot
FROM ranked
WHERE ranked.rank <= $top_k
