-- The factors of the table `boost`. If it has a column user_id, several rows for one user and item
-- multiply, and NULL there means every user. One row for each item, and for each user and item.
WITH cfsql_no_boosts AS (SELECT NULL AS item_id, 1 AS boost WHERE false),

cfsql_boost_columns AS (
    SELECT COLUMNS('(?i)^(user_id|item_id|boost)$') FROM query_table(coalesce(boost, 'cfsql_no_boosts'))
)

SELECT
    factors.is_personal,
    factors.user_key,
    factors.id,
    CASE
        WHEN min(factors.factor) < 0 OR NOT isfinite(max(factors.factor)) THEN error('a boost must be a number from 0 up')
        WHEN bool_or(factors.has_users) THEN product(factors.factor ORDER BY factors.factor)
        WHEN min(factors.factor) <> max(factors.factor) THEN error('boost has two values for the item ' || factors.id)
        ELSE max(factors.factor)
    END AS factor
FROM (
    SELECT
        boosts.has_users,
        boosts.user_id IS NOT NULL AS is_personal,
        model.user_key(model.user_id(boosts.user_id)) AS user_key,
        model.item_key(model.item_id(boosts.item_id)) AS id,
        CAST(boosts.boost AS DOUBLE) AS factor
    FROM (
        SELECT cfsql_row.*, typeof(cfsql_row) ILIKE '%user_id%' AS has_users FROM cfsql_boost_columns AS cfsql_row
        UNION ALL BY NAME
        SELECT NULL AS user_id WHERE false
    ) AS boosts
) AS factors
WHERE factors.id IS NOT NULL
GROUP BY factors.is_personal, factors.user_key, factors.id
