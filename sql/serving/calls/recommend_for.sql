-- The lists of many users. Each comes from the first of these that can fill it: a prefix of the
-- shortlist, the shortlist after the rules, the scores of all items. One row for each user and rank.
WITH cfsql_all_requests AS MATERIALIZED (
    FROM model.user_requests(users_table, n, pinned, seen, boost, cap_by, cap, diversity, typeof(promote) <> '"NULL"')
),

cfsql_filter AS NOT MATERIALIZED ({{ serving/requests/item_filter.sql#arguments }}),

cfsql_promoted AS NOT MATERIALIZED ({{ serving/requests/item_filter.sql#promoted }}),

cfsql_call AS NOT MATERIALIZED (
    SELECT
        model.list_size(n) <= $shortlist AND seen = 'exclude' AND typeof((among, excluding, pinned, promote)) = typeof((NULL, NULL, NULL, NULL))
        AND NOT model.has_reranking(boost, cap_by, cap, diversity) AS cfsql_fits_shortlist
),

cfsql_filtered_requests AS NOT MATERIALIZED (
    SELECT requests.* FROM cfsql_all_requests AS requests CROSS JOIN cfsql_call AS call
    WHERE requests.has_rules OR NOT call.cfsql_fits_shortlist
),

cfsql_filtered_lists AS MATERIALIZED (
    WITH cfsql_requests AS NOT MATERIALIZED (
        FROM cfsql_filtered_requests AS requests
        WHERE NOT requests.must_be_seen AND len(requests.recent) = 0 AND NOT requests.has_promotion
    )
    FROM ({{ serving/lists/from_shortlists.sql }})
)

SELECT requests.user_id, {{ serving/lists/columns.sql }}
FROM (
    (
        WITH cfsql_requests AS NOT MATERIALIZED (
            SELECT requests.* FROM cfsql_all_requests AS requests CROSS JOIN cfsql_call AS call
            WHERE call.cfsql_fits_shortlist AND NOT requests.has_rules
        )
        {{ serving/lists/shortlist.sql#many_users }}
    )
    UNION ALL BY NAME
    FROM cfsql_filtered_lists
    UNION ALL BY NAME
    (
        WITH cfsql_remaining_requests AS MATERIALIZED (
            FROM cfsql_filtered_requests AS requests
            ANTI JOIN cfsql_filtered_lists AS lists ON requests.request = lists.request
        ),
        cfsql_recent AS ($recent),
        cfsql_unfiltered AS (FROM $score_many('cfsql_remaining_requests', 'cfsql_recent', 'cfsql_filter')),
        cfsql_candidates AS ({{ serving/candidates/user_rules.sql }}),
        cfsql_ranked AS ($ranked)
        FROM ($promoted_lists)
    )
) AS lists
INNER JOIN cfsql_all_requests AS requests ON lists.request = requests.request
ORDER BY lists.request ASC, lists.rank ASC
