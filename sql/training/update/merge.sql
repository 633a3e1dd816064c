-- Merges a batch with the previous model's data.
-- name: events
-- The existing events, then the new ones, whose positions start at $offset. One row for each.
FROM existing_events
UNION ALL BY NAME
SELECT new_events.* REPLACE (new_events.position + $offset AS position)
FROM new_events

-- name: attributes
-- New attributes replace the old ones of the same id and column. All others stay.
-- Both tables have their id as cfsql_id too. One row for each id.
WITH unchanged_columns AS (
    SELECT COLUMNS(lambda name: NOT list_contains($replaced, lower(name))) FROM old_rows
)

SELECT * EXCLUDE (cfsql_id) FROM old_rows ANTI JOIN new_rows USING (cfsql_id)
UNION ALL BY NAME
SELECT * EXCLUDE (cfsql_id) FROM new_rows LEFT JOIN unchanged_columns USING (cfsql_id)

-- name: changes
-- Whether the batch has a new event of each user, or item. One row for each, in index order.
SELECT entities.idx, entities.id IN (SELECT batch.id FROM batch) AS changed
FROM entities
ORDER BY entities.idx ASC
