-- The CTE cfsql_history, which every signal reads.

-- name: merged
-- An item that is both stored and recent, or recent several times, has its greatest weight and the
-- sum of its events. One row for each request and item.
SELECT
    entries.request,
    entries.item_idx,
    max(entries.weight) AS weight,
    max(entries.stored_weight) AS stored_weight,
    CAST(sum(entries.events) AS BIGINT) AS events,
    max(entries.last_at) AS last_at,
    bool_or(entries.seen) AS seen,
    bool_or(entries.is_recent) AS is_recent,
    $step_columns
FROM ($entries) AS entries
GROUP BY entries.request, entries.item_idx

-- name: step_columns
-- The columns that #merged adds if the score reads the order of events.
min(entries.steps_back) AS steps_back, sum(entries.frequency) AS frequency, $channel_columns

-- name: channel
-- An item's weight in one channel: 1 at `lag` steps back, times `decay` for each step before that.
sum(CASE
    WHEN entries.steps_back BETWEEN $lag AND $last_step THEN entries.step_weight * pow($decay, entries.steps_back - $lag)
END) AS $name
