-- An id as text, with 17850.0 as 17850. That is how pandas saves integers in a column that has NULLs.
CREATE OR REPLACE MACRO model.id_text(cfsql_id) AS
regexp_replace(CAST(cfsql_id AS VARCHAR), '^(0|-?[1-9]\d*)\.0+$', '\1')
