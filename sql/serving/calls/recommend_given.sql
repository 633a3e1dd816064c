-- The list of an anonymous user or a basket. One row for each rank.
WITH cfsql_request AS MATERIALIZED ({{ serving/requests/anonymous_user.sql#request }}),

cfsql_filter AS NOT MATERIALIZED ({{ serving/requests/item_filter.sql#arguments }}),

cfsql_promoted AS NOT MATERIALIZED ({{ serving/requests/item_filter.sql#promoted }}),

cfsql_basket AS ({{ serving/requests/anonymous_user.sql#basket }}),

cfsql_candidates AS (FROM model.score_items('cfsql_request', 'cfsql_basket', 'cfsql_filter')),

cfsql_ranked AS ($ranked)

SELECT {{ serving/lists/columns.sql }} FROM ($promoted_lists) AS lists
