-- The items, or users, for which a call lists similar ones.

-- name: one_entity
-- One row, or none if the model does not know it.
SELECT known.idx AS request, known.idx, arguments.cfsql_size AS size
FROM (SELECT $to_id($argument) AS cfsql_id, model.list_size(n) AS cfsql_size) AS arguments
INNER JOIN ($entities) AS known ON $to_key(arguments.cfsql_id) = known.id

-- name: item_table
-- The table of `similar_items_for`, with a list column for each rule whether it has one or not.
-- One row for each distinct item that the model knows.
SELECT
    known.item_idx AS request, known.item_idx AS idx, known.item_id,
    input_rows.has_among, model.item_list(input_rows.among) AS among, model.item_list(input_rows.excluding) AS excluding
FROM (
    SELECT
        model.item_key(model.item_id(input_rows.item_id)) AS item_key,
        bool_or(input_rows.has_among) AS has_among,
        flatten(list(input_rows.among)) AS among,
        flatten(list(input_rows.excluding)) AS excluding
    FROM (
        SELECT cfsql_row.*, typeof(cfsql_row) ILIKE '%among%' AS has_among FROM cfsql_item_columns AS cfsql_row
        UNION ALL BY NAME
        SELECT none.ids AS among, none.ids AS excluding FROM (SELECT CAST(NULL AS "NULL"[]) AS ids) AS none WHERE false
    ) AS input_rows
    GROUP BY model.item_key(model.item_id(input_rows.item_id))
) AS input_rows
INNER JOIN model.items AS known ON input_rows.item_key = known.item_id

-- name: no_rules
-- Replaces the CTE cfsql_has_rules in a call that has no rules. No rows.
SELECT true AS cfsql_is_true WHERE false

-- name: has_row_rules
-- Has rows only if the table of `similar_items_for` has a rule column, which is known at bind time.
SELECT true AS cfsql_is_true FROM cfsql_item_columns AS cfsql_row WHERE regexp_matches(typeof(cfsql_row), '(?i)among|excluding')
