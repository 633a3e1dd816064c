-- The lists of $heaps, which is a section of heaps.sql. One row for each request and rank.
SELECT
    lists.request, lists.sort_key.id AS id, lists.rank, 0e0 - lists.sort_key.minus_score AS score,
    lists.sort_key.tier AS tier, lists.is_full
FROM (
    SELECT
        lists.request, unnest(lists.sort_keys) AS sort_key, unnest(generate_series(1, len(lists.sort_keys))) AS rank,
        len(lists.sort_keys) = lists.size AS is_full
    FROM ($heaps) AS lists
) AS lists
