-- Each request's best `size` candidates, as a sorted list `sort_keys`. min(key, n) keeps a heap, where
-- a window would sort every candidate. One row for each request.

-- name: sort_key
-- By the position that re-ranking gave, then by tier, then by descending score, then by ID.
{ 'position': ranked.position, 'tier': ranked.tier, 'minus_score': -ranked.score, 'id': ranked.id }

-- name: top
SELECT ranked.request, ranked.size, min({{ serving/lists/heaps.sql#sort_key }}, ranked.size) AS sort_keys
FROM cfsql_ranked AS ranked
WHERE ranked.size > 0
GROUP BY ranked.request, ranked.size

-- name: with_promotion
-- The j-th best promoted item, for j up to the quota, moves up to rank j * size // quota if it is
-- below that, but never above a pinned item. So the entries are sorted by the tier of a pin, then by
-- the number of items outside the quota up to their rank, then by j, which is 0 outside the quota.
SELECT heaps.request, heaps.size, CASE WHEN typeof($promote) = '"NULL"' THEN heaps.top ELSE list_transform(
    list_sort(
        list_concat(
            list_transform(
                list_filter(heaps.top, lambda cfsql_key: list_position(heaps.promoted[:heaps.quota], cfsql_key) IS NULL),
                lambda cfsql_key, cfsql_i: (least(cfsql_key.tier, 0), cfsql_i, 0, cfsql_key)
            ),
            list_transform(heaps.promoted[:heaps.quota], lambda cfsql_key, cfsql_j: (
                least(cfsql_key.tier, 0),
                least(list_position(heaps.top, cfsql_key), cfsql_j * heaps.size // heaps.quota) - cfsql_j,
                cfsql_j,
                cfsql_key
            ))
        ),
        'ASC'
    )[:heaps.size],
    lambda cfsql_entry: cfsql_entry[4]
) END AS sort_keys
FROM (
    SELECT
        ranked.request, ranked.size, min(ranked.sort_key, ranked.size) AS top,
        min(ranked.sort_key, ranked.size) FILTER (ranked.id IN (SELECT promotion.id FROM cfsql_promoted AS promotion)) AS promoted,
        model.quota(ranked.size, $promote_fraction) AS quota
    FROM (
        SELECT ranked.request, ranked.size, ranked.id, {{ serving/lists/heaps.sql#sort_key }} AS sort_key FROM cfsql_ranked AS ranked
    ) AS ranked
    WHERE ranked.size > 0
    GROUP BY ranked.request, ranked.size
) AS heaps
