-- Each of `items` once, seen or not, best first. Those that the model does not know come last, in
-- their order. One row for each.
WITH cfsql_request AS MATERIALIZED ({{ serving/requests/one_user.sql }}),

cfsql_filter AS NOT MATERIALIZED ({{ serving/requests/specified_items.sql }}),

cfsql_recent AS ($recent),

cfsql_entries AS (
    SELECT model.item_key(model.item_id(listed.id)) AS id, min(listed.position) AS position
    FROM (
        SELECT unnest(rules.among_ids) AS id, generate_subscripts(rules.among_ids, 1) AS position FROM cfsql_filter AS rules
    ) AS listed
    WHERE listed.id IS NOT NULL
    -- IDs that are not of the model's type all become NULL, but each has its row.
    GROUP BY model.item_key(model.item_id(listed.id)), CASE WHEN model.item_id(listed.id) IS NULL THEN listed.id END
)

SELECT
    model.item_out(entries.id) AS item_id,
    row_number() OVER (ORDER BY scores.tier ASC NULLS LAST, scores.score DESC, scores.id ASC, entries.position ASC) AS rank,
    coalesce(scores.score, 0) AS score,
    coalesce(list_extract($methods, scores.tier), 'unknown') AS method
FROM cfsql_entries AS entries
LEFT JOIN model.score_items('cfsql_request', 'cfsql_recent', 'cfsql_filter') AS scores ON entries.id = scores.id
ORDER BY 2 ASC
