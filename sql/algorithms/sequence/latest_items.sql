-- A user's latest items, as keys of sql/algorithms/sequence/links.sql.
-- Two rows for each request and such item: one for its successors, and one for its predecessors.
SELECT
    history.request,
    unnest([history.item_idx, history.item_idx + $item_count]) AS key,
    unnest([history.forward, history.backward]) AS weight
FROM cfsql_history AS history
WHERE history.forward IS NOT NULL
