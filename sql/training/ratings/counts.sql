-- Counts for the manifest and the log. Each query has one row.
-- name: repeats
-- How many interactions were merged into another of the same user and item.
SELECT coalesce(sum(resolved.repeats), 0) AS repeat_count
FROM resolved

-- name: events
-- The number of events, plus a count that is positive if any has a type or a step.
SELECT count(*) AS event_count, count(events.event) + count(events.step) AS detail_count
FROM events

-- name: users
-- The maximum number of rejected items per user, the number of hidden users, and that of events.
SELECT
    (
        SELECT coalesce(max(counts.items), 0)
        FROM (SELECT count(*) AS items FROM rejected GROUP BY rejected.user_idx) AS counts
    ) AS max_rejected_count,
    (SELECT count(*) FROM users WHERE NOT users.is_public) AS hidden_user_count,
    (SELECT sum(ratings.events) FROM ratings) AS event_count

-- name: rated
-- How many users and items have a rating, as opposed to attributes alone.
SELECT
    (SELECT count(*) FROM users WHERE users.ratings > 0) AS users,
    (SELECT count(*) FROM items WHERE items.ratings > 0) AS items
