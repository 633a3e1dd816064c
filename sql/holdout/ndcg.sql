-- Normalized discounted cumulative gain at $k, with binary relevance.
--   nDCG = Σ_hits 1 / log2(rank + 1), divided by that sum for ranks 1 to min(k, relevant items)
-- It reads lists(user_key, item_key, rank) and relevant(user_key, item_key).
-- One row for each user with a relevant item. A user without a list scores 0.
SELECT
    relevant.user_key,
    coalesce(fsum(1 / log2(lists.rank + 1)), 0) / list_sum(
        list_transform(range(least(count(*), $k)), lambda i: 1 / log2(i + 2))
    ) AS ndcg
FROM relevant
LEFT JOIN lists
    ON relevant.user_key = lists.user_key AND relevant.item_key = lists.item_key AND lists.rank <= $k
GROUP BY relevant.user_key
