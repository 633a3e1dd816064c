-- Applies events such as remove_from_cart to the events that they undo.
-- name: remaining
-- A removal undoes the latest earlier events of its action, up to its quantity, and nothing else.
-- With the balance B(t) = the quantity added less the quantity removed, up to and including event t:
--     remaining quantity of t = min over u >= t of B(u) - B(t - 1)
-- One row for each removal, and for each event of an undone action of which a quantity remains.
WITH changes AS (
    SELECT
        events.*,
        types.undone_action,
        types.is_removal,
        CASE WHEN types.is_removal THEN -abs(events.rating) ELSE events.rating END AS quantity
    FROM events
    INNER JOIN event_types AS types ON lower(events.event) = types.name
    WHERE types.undone_action IS NOT NULL
),

numbered AS (
    SELECT
        changes.*,
        row_number() OVER (
            PARTITION BY changes.user_id, changes.item_id, changes.undone_action
            -- At one time and step, removals come last.
            ORDER BY changes.timestamp ASC NULLS FIRST, changes.step ASC NULLS FIRST, changes.quantity DESC, changes.position ASC
        ) AS event_number
    FROM changes
),

balances AS (
    SELECT
        numbered.*,
        sum(numbered.quantity) OVER (
            PARTITION BY numbered.user_id, numbered.item_id, numbered.undone_action
            ORDER BY numbered.event_number ASC
        ) AS balance
    FROM numbered
),

remainders AS (
    SELECT
        balances.*,
        min(balances.balance) OVER (
            PARTITION BY balances.user_id, balances.item_id, balances.undone_action
            ORDER BY balances.event_number DESC
        ) - (balances.balance - balances.quantity) AS remainder
    FROM balances
)

SELECT
    remainders.user_id,
    remainders.item_id,
    round(remainders.remainder, 9) AS rating,
    remainders.timestamp,
    remainders.event,
    remainders.step,
    remainders.position
FROM remainders
WHERE remainders.is_removal OR round(remainders.remainder, 9) > 0

-- name: net_events
-- The events after that. One row for each event that remains.
SELECT
    events.user_id, events.item_id, events.rating, events.timestamp, events.event, events.step,
    events.position
FROM events
LEFT JOIN event_types AS types ON lower(events.event) = types.name
WHERE types.undone_action IS NULL
UNION ALL
SELECT remaining_events.*
FROM remaining_events
