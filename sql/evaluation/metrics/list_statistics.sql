-- Statistics of all of one algorithm's lists in one fold. One row.
--   coverage = catalog items that are in some list / catalog items
--   categories = the mean number of distinct values of cap_by in a list
--   variety = 1 - the mean cosine of two items of a list, as vectors of their users, over 200 lists
-- The cosines of a list add up to Σ_users ((Σ weight)² - Σ weight²), which needs no self-join.
WITH sampled AS (
    SELECT lists.test_user, lists.item_id, count(*) OVER (PARTITION BY lists.test_user) AS size
    FROM lists
    QUALIFY size > 1 AND dense_rank() OVER (ORDER BY hash(lists.test_user) ASC) <= 200
),

cosines AS (
    SELECT
        (pow(sum(vectors.weight), 2) - sum(pow(vectors.weight, 2)))
        / (sampled.size * (sampled.size - 1)) AS cosine_part
    FROM sampled
    INNER JOIN item_vectors AS vectors ON sampled.item_id = vectors.item_id
    GROUP BY sampled.test_user, sampled.size, vectors.user_idx
)

SELECT
    CAST($algorithm AS VARCHAR) AS algorithm,
    count(DISTINCT lists.item_id) / nullif((SELECT count(*) FROM trained_items), 0) AS coverage,
    (
        SELECT round(1 - sum(cosines.cosine_part) / (SELECT count(DISTINCT sampled.test_user) FROM sampled), 9)
        FROM cosines
    ) AS variety,
    nullif(count(DISTINCT (lists.test_user, items.category)) FILTER (items.category IS NOT NULL), 0)
    / count(DISTINCT lists.test_user) AS categories
FROM lists
INNER JOIN trained_items AS items ON lists.item_id = items.item_id
