-- Of the items with one value of `cap_by`, only `cap` remain: pinned items, then those that fill the
-- quota of `promote`, then the first of the others.

-- name: quota
-- The best promoted items that the cap admits beside the pinned ones. One row for each in the quota.
SELECT promoted.request, promoted.id
FROM (
    SELECT boosted.*, promotion.id IS NOT NULL AS is_promoted, promotion.fraction
    FROM cfsql_boosted AS boosted
    LEFT JOIN (SELECT DISTINCT listed.* FROM query_table(coalesce(promoted_table, 'cfsql_no_promotion')) AS listed) AS promotion
        ON boosted.id = promotion.id
    WHERE boosted.tier < 0 OR promotion.id IS NOT NULL
    QUALIFY (
        row_number() OVER (PARTITION BY boosted.request, boosted.category ORDER BY boosted.position ASC, boosted.rank ASC) <= boosted.cap
    ) IS NOT FALSE
) AS promoted
WHERE promoted.is_promoted
QUALIFY
    row_number() OVER (PARTITION BY promoted.request ORDER BY promoted.position ASC, promoted.rank ASC)
    <= model.quota(promoted.size, promoted.fraction)

-- name: items
-- No group needs more items than the list, or the pool of `diversity`, and the quota hold.
-- One row for each item that remains.
SELECT groups.request, groups.size, unnest(groups.items, recursive := true)
FROM (
    SELECT boosted.request, boosted.size, min(
        {
            'is_optional': boosted.tier >= 0 AND quota.id IS NULL,
            'position': boosted.position, 'rank': boosted.rank, 'id': boosted.id, 'tier': boosted.tier, 'score': boosted.score
        },
        least(boosted.cap, boosted.size + CASE WHEN boosted.has_diversity THEN greatest(40, 3 * boosted.size) ELSE boosted.size END)
    ) AS items
    FROM cfsql_boosted AS boosted
    LEFT JOIN ({{ serving/reranking/capped.sql#quota }}) AS quota ON boosted.request = quota.request AND boosted.id = quota.id
    WHERE boosted.size > 0
    GROUP BY boosted.request, boosted.size, boosted.category
) AS groups
