-- `recommend_for` on the shortlists that the batch scorer supplies. It omits each list that they
-- cannot fill. One row for each user and rank.
WITH cfsql_all_requests AS MATERIALIZED (FROM model.user_requests(users_table, n, pinned, seen, boost, cap_by, cap, diversity)),

cfsql_filter AS NOT MATERIALIZED ({{ serving/requests/item_filter.sql#arguments }}),

cfsql_requests AS NOT MATERIALIZED (FROM cfsql_all_requests)

SELECT requests.user_id, {{ serving/lists/columns.sql }}
FROM ({{ serving/lists/from_shortlists.sql }}) AS lists
INNER JOIN cfsql_requests AS requests ON lists.request = requests.request
ORDER BY lists.request ASC, lists.rank ASC
