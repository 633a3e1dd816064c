-- The columns of an --items or --users file, after the index. Both tables have their id as
-- cfsql_id too, a name that no attribute has. One row for each id of the file.
SELECT
    indexes.* EXCLUDE (cfsql_id),
    attribute_rows.* EXCLUDE (cfsql_id)
FROM attribute_rows
INNER JOIN indexes ON attribute_rows.cfsql_id = indexes.cfsql_id
ORDER BY 1 ASC
