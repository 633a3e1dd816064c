-- One user's list, from their shortlist or else from the scores of all items. Given constants or
-- parameters, the optimizer removes the other branch. One row for each rank.
FROM model.read_shortlist(user, n, among, excluding, pinned, seen, recent, boost, cap_by, cap, diversity, promote, promote_fraction)
UNION ALL
FROM (
    WITH cfsql_request AS MATERIALIZED ({{ serving/requests/one_user.sql }}),
    cfsql_filter AS NOT MATERIALIZED ({{ serving/requests/item_filter.sql#arguments }}),
    cfsql_promoted AS NOT MATERIALIZED ({{ serving/requests/item_filter.sql#promoted }}),
    cfsql_recent AS ($recent),
    cfsql_candidates AS (FROM model.score_items('cfsql_request', 'cfsql_recent', 'cfsql_filter')),
    cfsql_ranked AS ($ranked)
    SELECT request.user_id, {{ serving/lists/columns.sql }}
    FROM ($promoted_lists) AS lists
    CROSS JOIN cfsql_request AS request
) AS cfsql_list (cfsql_user_id, cfsql_item_id, cfsql_rank, cfsql_score, cfsql_method)
WHERE NOT {{ serving/lists/shortlist.sql#is_sufficient }}
ORDER BY 3 ASC
