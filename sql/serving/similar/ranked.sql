-- The lists of similar items, after the call's rules. One row for each request and rank.
WITH cfsql_filter AS NOT MATERIALIZED ({{ serving/requests/item_filter.sql#arguments }}),

cfsql_eligible_items AS NOT MATERIALIZED (
    SELECT items.item_idx AS idx, items.item_id AS id FROM model.eligible_items('cfsql_filter') AS items
),

-- One row or none. It is a constant, so that without rules DuckDB removes all that depends on it.
cfsql_has_rules AS NOT MATERIALIZED (
    SELECT true AS cfsql_is_true
    WHERE typeof((among, excluding)) <> typeof((NULL, NULL)) OR model.has_reranking(boost, cap_by, cap, diversity)
    UNION
    FROM ($has_row_rules)
),

cfsql_unfiltered AS NOT MATERIALIZED ({{ serving/similar/candidates.sql }}),

cfsql_candidates AS ($filtered_candidates),

cfsql_ranked AS ({{ serving/reranking/rerank.sql#if_requested }})

{{ serving/lists/top_n.sql }}
