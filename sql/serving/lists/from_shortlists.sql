-- The lists that are still full once the rules have filtered and re-ranked the shortlists.
-- One row for each request and rank.
WITH cfsql_eligible_items AS MATERIALIZED (SELECT items.item_idx, items.item_id FROM model.eligible_items('cfsql_filter') AS items),

cfsql_unfiltered AS ({{ serving/candidates/shortlisted_or_pinned.sql }}),

cfsql_candidates AS ({{ serving/candidates/user_rules.sql }}),

cfsql_ranked AS ($ranked_shortlists)

FROM ({{ serving/lists/top_n.sql }}) AS lists WHERE lists.is_full
