-- The items that `diversity` reorders: each list's first 40, or three times its size. The
-- quota of `promote` remains too, after them.
-- One row for each, unless candidates are omitted and the rest do not fill the pool.
SELECT
    capped.request, capped.size, capped.id, capped.tier, capped.score, known.item_idx AS idx,
    row_number() OVER (PARTITION BY capped.request ORDER BY capped.position ASC, capped.rank ASC) AS pool_rank
FROM cfsql_capped AS capped
INNER JOIN model.items AS known ON capped.id = known.item_id
QUALIFY
    (pool_rank <= greatest(40, 3 * capped.size) OR NOT capped.is_optional)
    AND (has_all_candidates OR count(*) OVER (PARTITION BY capped.request) >= greatest(40, 3 * capped.size))
