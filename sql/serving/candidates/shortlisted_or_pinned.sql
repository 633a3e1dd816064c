-- The eligible items of each request's shortlist, and its pinned items. A shortlist has no item that
-- `seen` removes, so only the pinned items are checked. One row for each request and item.
SELECT
    requests.request, requests.size, model.item_key(items.item_id) AS id,
    CAST(shortlists.tier AS INTEGER) AS tier, CAST(shortlists.score AS DOUBLE) AS score, 0 AS position
FROM cfsql_requests AS requests
INNER JOIN $shortlists AS shortlists ON requests.$shortlist_key = shortlists.$shortlist_key
INNER JOIN cfsql_eligible_items AS items ON shortlists.item_idx = items.item_idx
WHERE list_contains(requests.pinned, model.item_key(items.item_id)) IS NOT TRUE
UNION ALL
SELECT pins.request, pins.size, model.item_key(items.item_id), list_position(pins.pinned, model.item_key(items.item_id)) - 1000000000, 0, 0
FROM (SELECT requests.*, unnest(list_distinct(requests.pinned)) AS pin FROM cfsql_requests AS requests) AS pins
INNER JOIN cfsql_eligible_items AS items ON model.item_key(pins.pin) = items.item_id
WHERE pins.must_be_seen IS NULL OR NOT (
    list_contains(pins.recent, model.item_key(items.item_id))
    OR EXISTS (
        FROM model.ratings AS ratings
        WHERE ratings.user_idx = pins.user_idx AND ratings.item_idx = items.item_idx AND ratings.seen
    )
    OR EXISTS (FROM model.rejected AS rejected WHERE rejected.user_idx = pins.user_idx AND rejected.item_idx = items.item_idx)
)
