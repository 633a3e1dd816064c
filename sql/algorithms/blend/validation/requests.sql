-- The requests on which the weights of `auto` are learned.

-- name: requests
-- One row for each request, with its relevant held-out items. For a known user without recent items,
-- those are all of theirs. With the held-out steps so far as recent items, they are the next step's.
-- A context has at most $limits[context] requests, spread over the users.
WITH steps AS (
    SELECT
        held_out.user_id,
        coalesce(users.user_idx, -1) AS user_idx,
        row_number() OVER (PARTITION BY held_out.user_id ORDER BY held_out.last_at ASC, held_out.step ASC) AS step_number,
        list(items.item_id ORDER BY items.item_id ASC) AS item_ids,
        list(DISTINCT items.item_idx) FILTER (relevant_pairs.item_id IS NOT NULL) AS relevant_items
    FROM held_out
    INNER JOIN items ON held_out.item_id = items.item_id
    LEFT JOIN users ON held_out.user_id = users.user_id AND users.ratings > 0
    LEFT JOIN relevant_pairs ON held_out.user_id = relevant_pairs.user_id AND held_out.item_id = relevant_pairs.item_id
    WHERE held_out.events > 0
    GROUP BY held_out.user_id, users.user_idx, held_out.last_at, held_out.step
),

requests AS (
    SELECT
        1 AS context, steps.user_id, steps.user_idx, 0 AS step_number,
        NULL AS recent, list_distinct(flatten(list(steps.relevant_items))) AS relevant_items
    FROM steps
    WHERE steps.user_idx >= 0
    GROUP BY steps.user_id, steps.user_idx
    UNION ALL
    SELECT
        if(steps.user_idx >= 0, 2, 3) AS context, steps.user_id, steps.user_idx, steps.step_number,
        flatten(list(steps.item_ids) OVER earlier)[-30:] AS recent, steps.relevant_items
    FROM steps
    WHERE steps.step_number <= 20
    WINDOW earlier AS (PARTITION BY steps.user_id ORDER BY steps.step_number ASC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
    QUALIFY steps.step_number > 1
)

SELECT
    requests.context,
    row_number() OVER (PARTITION BY requests.context ORDER BY hash(requests.user_id, requests.step_number) ASC) AS request,
    requests.user_idx,
    requests.recent,
    requests.relevant_items
FROM requests
WHERE len(requests.relevant_items) > 0
QUALIFY request <= $limits[requests.context]

-- name: known_users
-- One row for each request without recent items, with its user.
SELECT requests.request, users.user_id
FROM validation_requests AS requests
INNER JOIN users ON requests.user_idx = users.user_idx
WHERE requests.context = 1
