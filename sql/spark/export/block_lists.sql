-- The lists of one block of users, which an executor computes in DuckDB: the algorithm's candidates,
-- then the most popular items. Ties are broken by index, which has the same order as the ID.
-- One row for each user and rank.
WITH cfsql_ranked AS (
    SELECT
        candidates.request, $size AS size, candidates.id, 0 AS position,
        min(candidates.tier) AS tier, arg_min(candidates.score, candidates.tier) AS score
    FROM (
        SELECT inputs.user_idx AS request, inputs.item_idx AS id, 1 AS tier, inputs.value AS score
        FROM inputs
        WHERE inputs.item_idx >= 0
        UNION ALL
        SELECT inputs.user_idx, popular.item_idx, 2, popular.popularity
        FROM inputs
        INNER JOIN (
            SELECT items.*, row_number() OVER (ORDER BY items.popularity DESC, items.item_idx ASC) AS rank FROM items
        ) AS popular ON inputs.value + $size >= popular.rank
        WHERE inputs.item_idx = -1
    ) AS candidates
    ANTI JOIN hidden ON candidates.request = hidden.request AND candidates.id = hidden.item_idx
    GROUP BY candidates.request, candidates.id
)

SELECT lists.request, lists.id, lists.rank, lists.score, lists.tier FROM ({{ serving/lists/top_n.sql }}) AS lists
