-- The calls that predict ratings.

-- name: predict
-- The rating that one user would give one item. One row.
WITH cfsql_pairs AS NOT MATERIALIZED ({{ serving/predictions/pairs.sql#one }})

SELECT ratings.predicted FROM ({{ serving/predictions/predicted.sql }}) AS ratings

-- name: predict_for
-- The caller's table of user_id and item_id, in its own order, with a rating for each row.
WITH cfsql_pair_table AS MATERIALIZED (SELECT *, row_number() OVER () AS cfsql_row FROM query_table(pairs_table)),

cfsql_pairs AS NOT MATERIALIZED (SELECT cfsql_row AS request, user_id, item_id FROM cfsql_pair_table)

SELECT pairs.* EXCLUDE (cfsql_row), ratings.predicted, ratings.method
FROM cfsql_pair_table AS pairs
INNER JOIN ({{ serving/predictions/predicted.sql }}) AS ratings ON pairs.cfsql_row = ratings.request
ORDER BY pairs.cfsql_row ASC
