-- The arguments of `recommend_given`.

-- name: request
-- One row.
SELECT 0 AS request, -1 AS user_idx, false AS must_be_seen, model.item_list(NULL) AS pinned, arguments.*
FROM (
    SELECT
        model.list_size(n),
        model.item_list(model.checked_list('items', items)),
        CAST(model.checked_list('ratings', ratings) AS DOUBLE[])
) AS arguments (size, item_ids, ratings)

-- name: basket
-- The items, as one step of recent items. An item with no rating counts as liked.
-- One row for each distinct item.
SELECT
    basket.request, model.item_key(basket.item_id) AS item_id, 1 AS position,
    model.weight(avg(CASE WHEN isfinite(basket.rating) THEN basket.rating ELSE $default_rating END)) AS weight
FROM (
    SELECT requests.request, unnest(requests.item_ids) AS item_id, unnest(requests.ratings) AS rating
    FROM cfsql_request AS requests
    WHERE CASE
        WHEN len(requests.ratings) <> len(requests.item_ids) THEN error('recommend_given needs one rating for each item')
        ELSE true
    END
) AS basket
GROUP BY basket.request, model.item_key(basket.item_id)
