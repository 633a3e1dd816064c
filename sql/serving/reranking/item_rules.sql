-- Each item's boost for all users, its value of the column `cap_by`, and the cap on that value. Both are NULL if it is not capped.
-- One row for each item.
WITH cfsql_labels AS (
    SELECT
        model.item_key(cfsql_item.item_id) AS id,
        encode(CAST(struct_extract(
            cfsql_item, CASE WHEN lower(cap_by) IN $lowercase_item_columns THEN cap_by ELSE 'item_id' END
        ) AS VARCHAR)) AS label
    FROM ({{ serving/views/tables.sql#items }}) AS cfsql_item
)

SELECT
    labels.id,
    coalesce(factors.factor, 1) AS factor,
    labels.label AS category,
    CASE WHEN labels.label IS NOT NULL THEN arguments.cfsql_cap END AS cap,
    diversity > 0 AS has_diversity
FROM (
    SELECT CASE
        WHEN cap IS NOT NULL AND cap_by IS NULL THEN error('cap needs cap_by, a column of the items')
        WHEN lower(cap_by) NOT IN $lowercase_item_columns THEN error(
            'cap_by := ''' || cap_by || ''' is not a column of the items view. Available columns: ' || $item_columns || '.'
        )
        WHEN cap < 1 THEN error('cap must be 1 or more')
        WHEN NOT diversity BETWEEN 0 AND 1 THEN error('diversity must be from 0 to 1')
        WHEN diversity > 0 AND n > $max_diversity_list_size THEN error(
            'With diversity, n must be at most ' || $max_diversity_list_size || ', not ' || n || '. Lower n, or omit diversity.'
        )
        ELSE CAST(floor(least(coalesce(cap, 1), $max_list_size)) AS BIGINT)
    END AS cfsql_cap
) AS arguments
CROSS JOIN cfsql_labels AS labels
LEFT JOIN cfsql_factors AS factors ON labels.id = factors.id AND NOT factors.is_personal
