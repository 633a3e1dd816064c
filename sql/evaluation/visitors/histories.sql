-- Replaces `histories` if the test users are visitors, of whom a model gets only the visible items
-- of a basket or session. One row for each such item that is in the training part.
SELECT
    visits.user_id,
    visits.trained_item AS item_id,
    max_by(visits.rating, (visits.last_at, visits.step, visits.position)) AS rating,
    sum(visits.events) AS events,
    max(visits.last_at) AS last_at,
    max(visits.step) AS step,
    true AS seen,
    false AS rejected
FROM visits
SEMI JOIN trained_items ON visits.trained_item = trained_items.item_id
GROUP BY visits.user_id, visits.trained_item
HAVING $explicit OR sum(visits.rating) > 0
