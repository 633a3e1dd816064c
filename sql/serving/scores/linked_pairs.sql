-- Replaces all_pairs.sql for many requests and a sparse score. It has the items that a sparse
-- product, the history or a rule names, and enough popular items to fill each list.
-- One row for each request and such item.
SELECT
    requests.request, requests.size, requests.must_be_seen, contexts.context,
    list_position(requests.pinned, model.item_key(items.item_id)) AS pin, items.*
FROM (
    SELECT sums.request, sums.item_idx FROM cfsql_sums AS sums
    UNION
    SELECT history.request, history.item_idx FROM cfsql_history AS history
    UNION
    SELECT listed.request, items.item_idx
    FROM (
        SELECT requests.request, unnest(list_concat(requests.among, requests.pinned)) AS item_id
        FROM cfsql_requests AS requests
    ) AS listed
    INNER JOIN cfsql_items AS items ON model.item_key(listed.item_id) = items.item_id
    UNION
    SELECT requests.request, popular.item_idx
    FROM cfsql_requests AS requests
    INNER JOIN (
        SELECT
            items.item_idx,
            row_number() OVER (ORDER BY items.popularity DESC, model.item_key(items.item_id) ASC) AS rank
        FROM cfsql_items AS items
    ) AS popular ON requests.depth >= popular.rank
) AS pairs
INNER JOIN cfsql_requests AS requests ON pairs.request = requests.request
LEFT JOIN ($contexts) AS contexts ON pairs.request = contexts.request
INNER JOIN cfsql_items AS items ON pairs.item_idx = items.item_idx
