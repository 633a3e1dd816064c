-- The increase in each item's strength since the user's vector was fitted. $exponent is at least 0.5
-- whatever the damping, so that the values of a visitor's ratings always matter.
-- One row for each recent item or, if $has_channels, for each item of the history.
SELECT
    history.request, history.item_idx AS key,
    pow(history.weight, $exponent) - pow(coalesce(history.stored_weight, 0), $exponent) AS weight,
    $channel_names
FROM cfsql_history AS history
WHERE history.is_recent OR $has_channels
