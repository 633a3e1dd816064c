-- The output of an algorithm that has no lists, or no predicted ratings. No rows.
SELECT test_pairs.*, 0 AS rank, test_pairs.rating AS predicted, '' AS method
FROM test_pairs
WHERE false
