-- The user side of EASE's signal: the damped weight of each item in the history.
-- The stored weight includes the time decay; the last factor restores what damping takes from that.
-- One row for each request and item with a positive weight.
SELECT
    history.request,
    history.item_idx AS key,
    pow(history.weight, 1 - $damping) * pow(model.decay(history.last_at, $half_life), $damping)
        AS weight
FROM cfsql_history AS history
WHERE history.weight > 0
