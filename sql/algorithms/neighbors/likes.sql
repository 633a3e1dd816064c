-- One row for each request and item with a positive weight, and that item's weight in each channel.
SELECT history.request, history.item_idx AS key, sqrt(least(history.weight, 1)) AS weight, $channel_names
FROM cfsql_history AS history
WHERE history.weight > 0
