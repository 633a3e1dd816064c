-- The rows of cfsql_result, in their original order, with each item's title.
SELECT
    result.* EXCLUDE (cfsql_row),
    attributes.title
FROM (SELECT *, row_number() OVER () AS cfsql_row FROM cfsql_result) AS result
LEFT JOIN model.item_attributes AS attributes ON model.item_id(result.item_id) = attributes.item_id
ORDER BY result.cfsql_row ASC
