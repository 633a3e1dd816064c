-- The neighbors that lists are made from, by ID. One row for each subject and neighbor.
SELECT
    subjects.id,
    others.id AS neighbor_id,
    CAST(row_number() OVER (
        PARTITION BY subjects.id, subjects.idx ORDER BY neighbors.similarity DESC, others.sort_key ASC
    ) AS BIGINT) AS rank,
    neighbors.similarity
FROM algorithm.neighbors AS neighbors
INNER JOIN cfsql_subjects AS subjects ON neighbors.subject = subjects.idx
INNER JOIN cfsql_subjects AS others ON neighbors.other = others.idx
