-- Each item's 20 most similar items. One row for each.
WITH cfsql_requests AS NOT MATERIALIZED (
    SELECT model.item_key(items.item_id) AS request, items.item_idx AS idx, 20 AS size FROM model.items AS items
),

cfsql_eligible_items AS NOT MATERIALIZED ($entities),

cfsql_has_rules AS NOT MATERIALIZED ({{ serving/similar/requests.sql#no_rules }}),

cfsql_ranked AS NOT MATERIALIZED ({{ serving/similar/candidates.sql }})

SELECT lists.request AS item_id, model.item_out(lists.id) AS similar_item_id, lists.rank, lists.score AS similarity
FROM ({{ serving/lists/top_n.sql }}) AS lists
