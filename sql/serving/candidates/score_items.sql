-- The macro model.score_items. It takes the names of tables of requests, recent items and item_filter.sql#arguments,
-- as recommend_for takes that of its users. One row for each request and candidate.
WITH cfsql_requests AS NOT MATERIALIZED (FROM query_table(requests_table)),

cfsql_items AS NOT MATERIALIZED ($scored_items),

cfsql_history AS MATERIALIZED ($history),

cfsql_sums AS ($sums)

{{ serving/candidates/scored.sql#candidates }}
