-- The users who are most likely to interact with one item next. An unknown item has none. One row for each.
WITH cfsql_requests AS MATERIALIZED ({{ serving/similar/requests.sql#one_entity }}),

cfsql_has_rules AS NOT MATERIALIZED ({{ serving/similar/requests.sql#no_rules }}),

cfsql_users AS ({{ serving/audience/users.sql }}),

cfsql_ranked AS ({{ serving/audience/candidates.sql }})

SELECT model.user_out(lists.id) AS user_id, lists.rank, lists.score FROM ({{ serving/lists/top_n.sql }}) AS lists
