-- Macros that convert a caller's values to IDs. Each exists once for users and once for items.

-- name: integer_id
-- A caller's value as an id of an integer type: 7, '7' and 7.0 are user 7.
-- A cast alone would round 7.5 to user 8; here it is NULL, an unknown id.
CREATE OR REPLACE MACRO $to_id(cfsql_id) AS
CASE WHEN try_cast(cfsql_id AS DOUBLE) % 1 = 0 THEN try_cast(cfsql_id AS $id_type) END

-- name: text_id
-- A caller's value as a text id. Text stays as written; the numbers 7 and 7.0 are '7'.
CREATE OR REPLACE MACRO $to_id(cfsql_id) AS
CASE WHEN typeof(cfsql_id) = 'VARCHAR' THEN CAST(cfsql_id AS VARCHAR) ELSE model.id_text(cfsql_id) END

-- name: other_id
-- A caller's value as an id of any other type, such as UUID. NULL if it cannot be one.
CREATE OR REPLACE MACRO $to_id(cfsql_id) AS try_cast(CAST(cfsql_id AS VARCHAR) AS $id_type)

-- name: text_key
-- A text id that compares byte by byte, whatever the caller's default_collation.
CREATE OR REPLACE MACRO $to_key(cfsql_id) AS CAST(cfsql_id AS VARCHAR) COLLATE "binary"

-- name: identity_key
-- An id that is not text compares as it is (see #text_key).
CREATE OR REPLACE MACRO $to_key(cfsql_id) AS cfsql_id

-- name: text_from_key
-- A key as an ID without a collation, which would conflict with that of a caller's column in a join.
CREATE OR REPLACE MACRO $from_key(cfsql_id) AS decode(encode(cfsql_id))

-- name: identity_from_key
-- The key of an id that is not text is that id (see #text_from_key).
CREATE OR REPLACE MACRO $from_key(cfsql_id) AS cfsql_id

-- name: item_list
-- A list of items, as ids of the model's type.
CREATE OR REPLACE MACRO model.item_list(cfsql_ids) AS
CAST(list_transform(cfsql_ids, lambda cfsql_each: model.item_id(cfsql_each)) AS $id_type[])
