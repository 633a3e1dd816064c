-- The lists of a batch from Python.

-- name: stored_shortlists
-- The stored shortlists, in the shape that the batch scorer supplies. One row for each user and rank.
SELECT requests.request, shortlists.rank, shortlists.item_idx, shortlists.tier, shortlists.score
FROM cfsql_input AS requests
INNER JOIN model.shortlists AS shortlists ON requests.user_idx = shortlists.user_idx
WHERE len(requests.recent) = 0

-- name: prefixes
-- Without rules, a list is a prefix of the supplied shortlist. One row for each user and rank.
SELECT requests.user_id, {{ serving/lists/columns.sql }}
FROM (
    SELECT
        supplied.request, items.item_id AS id, CAST(supplied.rank AS BIGINT) AS rank,
        CAST(supplied.score AS DOUBLE) AS score, supplied.tier
    FROM cfsql_supplied AS supplied
    INNER JOIN model.items AS items ON supplied.item_idx = items.item_idx
    WHERE supplied.rank <= $size
) AS lists
INNER JOIN cfsql_input AS requests ON lists.request = requests.request

-- name: with_promotion
-- cfsql_input has each user's list without `promote`, and their list of the promoted items alone, which
-- `rank_offset` puts after the first. An item in both keeps its first position. $heaps merges in the quota.
-- One row for each user and rank.
WITH cfsql_entries AS (
    SELECT
        model.user_key(model.user_id(entries.user_id)) AS request, model.item_key(model.item_id(entries.item_id)) AS id,
        entries.rank + entries.rank_offset AS position, entries.rank_offset > 0 AS is_promoted, entries.score, entries.method
    FROM cfsql_input AS entries
),

cfsql_promoted AS (SELECT entries.id FROM cfsql_entries AS entries WHERE entries.is_promoted),

cfsql_ranked AS (
    SELECT DISTINCT ON (entries.request, entries.id)
        entries.request, $size AS size, entries.id, entries.position, entries.score,
        CASE WHEN entries.method = 'pinned' THEN entries.position - 1000000000 ELSE list_position($methods, entries.method) END AS tier
    FROM cfsql_entries AS entries
    ORDER BY entries.position ASC
)

SELECT model.user_out(lists.request) AS user_id, {{ serving/lists/columns.sql }} FROM ({{ serving/lists/top_n.sql }}) AS lists

-- name: user_lists
-- The result of recommend_for, from lists with text IDs. One row for each user and rank.
SELECT lists.* REPLACE (model.user_id(lists.user_id) AS user_id, model.item_id(lists.item_id) AS item_id)
FROM cfsql_lists AS lists
ORDER BY model.user_key(model.user_id(lists.user_id)) ASC NULLS LAST, lists.rank ASC

-- name: similar_item_lists
-- The result of similar_items_for, from lists with text IDs. One row for each rank of a list.
SELECT lists.* REPLACE (
    model.item_id(lists.item_id) AS item_id, model.item_id(lists.similar_item_id) AS similar_item_id
)
FROM cfsql_lists AS lists
ORDER BY model.item_key(model.item_id(lists.item_id)) ASC, lists.rank ASC
