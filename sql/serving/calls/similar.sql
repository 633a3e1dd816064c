-- The calls that list similar items or users. An unknown ID has no rows.

-- name: similar_items
-- The items most similar to one item. One row for each.
WITH cfsql_requests AS MATERIALIZED ({{ serving/similar/requests.sql#one_entity }})

SELECT model.item_out(lists.id) AS item_id, lists.rank, lists.score AS similarity
FROM ({{ serving/similar/ranked.sql }}) AS lists

-- name: similar_items_for
-- The items most similar to each item of the caller's table. One row for each item and rank.
WITH cfsql_item_columns AS NOT MATERIALIZED (SELECT COLUMNS('(?i)^(item_id|among|excluding)$') FROM query_table(items_table)),

cfsql_all_requests AS MATERIALIZED ({{ serving/similar/requests.sql#item_table }}),

cfsql_requests AS MATERIALIZED (
    SELECT requests.request, requests.idx, requests.item_id, arguments.cfsql_size AS size
    FROM (SELECT model.list_size(n) AS cfsql_size) AS arguments CROSS JOIN cfsql_all_requests AS requests
)

SELECT
    model.item_out(requests.item_id) AS item_id,
    model.item_out(lists.id) AS similar_item_id,
    lists.rank,
    lists.score AS similarity
FROM ({{ serving/similar/ranked.sql }}) AS lists
INNER JOIN cfsql_requests AS requests ON lists.request = requests.request
ORDER BY model.item_key(requests.item_id) ASC, lists.rank ASC

-- name: similar_users
-- The users most similar to one user. One row for each.
WITH cfsql_requests AS MATERIALIZED ({{ serving/similar/requests.sql#one_entity }}),

cfsql_eligible_items AS NOT MATERIALIZED ($entities),

cfsql_ranked AS ({{ serving/similar/candidates.sql }})

SELECT model.user_out(lists.id) AS user_id, lists.rank, lists.score AS similarity
FROM ({{ serving/lists/top_n.sql }}) AS lists
