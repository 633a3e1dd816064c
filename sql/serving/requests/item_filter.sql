-- A call's `among` and `excluding`, the items that they admit, and its `promote`.

-- name: arguments
-- Internal macros read these by the name of their CTE: DuckDB reports a recursion if a
-- macro's argument calls the same macro. A subquery that finds nothing is NULL too, but a NULL with
-- a type: as `among` it admits nothing. One row.
SELECT
    typeof(among) <> '"NULL"' AS has_among,
    model.checked_list('among', among) AS among_ids,
    model.checked_list('excluding', excluding) AS excluded_ids

-- name: eligible_items
-- The macro model.eligible_items: the item rows that a table of #arguments admits. Given
-- constants, the optimizer removes the join of a rule that is not given.
SELECT items.*
FROM (
    SELECT items.* FROM model.item_rows AS items CROSS JOIN query_table(filter_table) AS rules WHERE NOT rules.has_among
    UNION ALL
    FROM model.item_rows AS items
    WHERE items.item_id IN (
        SELECT model.item_key(model.item_id(listed.id))
        FROM (SELECT unnest(rules.among_ids) AS id FROM query_table(filter_table) AS rules WHERE rules.has_among) AS listed
    )
) AS items
WHERE (
    items.item_id IN (
        SELECT model.item_key(model.item_id(listed.id))
        FROM (
            SELECT unnest(rules.excluded_ids) AS id FROM query_table(filter_table) AS rules WHERE rules.excluded_ids IS NOT NULL
        ) AS listed
    )
) IS NOT TRUE

-- name: listable_items
-- The items that a call's rules admit, for the batch scorer. One row for each.
WITH cfsql_filter AS NOT MATERIALIZED ({{ serving/requests/item_filter.sql#arguments }})

FROM model.eligible_items('cfsql_filter')

-- name: promoted
-- A call's `promote` and `promote_fraction`. One row for each element of the list.
SELECT model.item_key(model.item_id(listed.id)) AS id, listed.fraction
FROM (
    SELECT unnest(arguments.ids) AS id, arguments.fraction
    FROM (SELECT model.checked_list('promote', promote), promote_fraction) AS arguments (ids, fraction)
    WHERE arguments.ids IS NOT NULL
) AS listed
