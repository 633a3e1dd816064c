-- The items that are popular recently, or growing fastest. One row for each.
WITH cfsql_filter AS NOT MATERIALIZED ({{ serving/requests/item_filter.sql#arguments }}),

cfsql_eligible_items AS NOT MATERIALIZED (FROM model.eligible_items('cfsql_filter')),

cfsql_period AS NOT MATERIALIZED ({{ serving/trending/counts.sql#period }}),

cfsql_counts AS NOT MATERIALIZED ({{ serving/trending/counts.sql#counts }}),

cfsql_growth AS NOT MATERIALIZED ({{ serving/trending/growth.sql }}),

cfsql_candidates AS ({{ serving/trending/candidates.sql }}),

cfsql_ranked AS ({{ serving/reranking/rerank.sql#if_requested }})

SELECT model.item_out(lists.id) AS item_id, lists.rank, lists.score FROM ({{ serving/lists/top_n.sql }}) AS lists
