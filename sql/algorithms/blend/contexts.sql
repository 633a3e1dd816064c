-- The context of a request, which selects the blend's weights:
--   1, ahead: a known user's next weeks; 2, next: a known user's step after recent items;
--   3, session: an unknown user's step after recent items; NULL if no item has a positive weight.
-- One row for each request that has a history.
SELECT
    history.request,
    CASE
        WHEN coalesce(max(history.weight), 0) = 0 THEN NULL
        WHEN NOT bool_or(history.is_recent) THEN 1
        WHEN count(history.stored_weight) > 0 THEN 2
        ELSE 3
    END AS context,
    count(history.events) AS history_size
FROM cfsql_history AS history
GROUP BY history.request
