-- The caller's table, with a list column for each rule whether it has one or not.
-- Distinct ids that would all become NULL in the id type of the model are an error.
-- One row for each distinct user, numbered in id order.
WITH cfsql_columns AS (
    SELECT COLUMNS('(?i)^(user_id|among|excluding|pinned|recent)$')
    FROM (
        FROM cfsql_input_users AS cfsql_input_row
        WHERE CASE
            WHEN regexp_matches(typeof(cfsql_input_row), '(?i)(^STRUCT\(|, )"?user_id"? ') THEN true
            ELSE error('recommend_for needs a column user_id. Select yours AS user_id in a view or CTE.')
        END
        UNION ALL BY NAME
        SELECT NULL AS user_id WHERE false  -- so that the query binds, and raises that error
    )
)

SELECT
    row_number() OVER (ORDER BY input_rows.user_key ASC NULLS LAST) AS request,
    CASE
        WHEN min(input_rows.uncastable_id) <> max(input_rows.uncastable_id) THEN error(
            'recommend_for cannot tell user_id ' || min(input_rows.uncastable_id) || ' from ' || max(input_rows.uncastable_id)
            || ': neither is an id of the model''s type, ' || typeof(input_rows.user_key)
            || '. Give each anonymous user an unused id of that type.'
        )
        ELSE input_rows.user_key
    END AS user_key,
    bool_or(input_rows.has_among) AS has_among,
    flatten(list(input_rows.among)) AS among,
    flatten(list(input_rows.excluding)) AS excluding,
    CASE
        WHEN min(input_rows.pinned) FILTER (len(input_rows.pinned) > 0) <> max(input_rows.pinned)
            THEN error('recommend_for takes one pinned list for each user_id, since its order counts')
        ELSE coalesce(max(input_rows.pinned), [])
    END AS pins,
    CASE
        WHEN min(input_rows.recent) FILTER (len(input_rows.recent) > 0) <> max(input_rows.recent)
            THEN error('recommend_for takes one recent list for each user_id: give each session an id of its own, of the type of the user ids')
        ELSE coalesce(max(input_rows.recent), [])
    END AS recent_ids
FROM (
    SELECT
        model.user_key(model.user_id(cfsql_row.user_id)) AS user_key,
        CASE
            WHEN model.user_id(cfsql_row.user_id) IS NULL
                THEN coalesce('''' || CAST(cfsql_row.user_id AS VARCHAR) || '''', 'NULL')
        END AS uncastable_id,
        typeof(cfsql_row) ILIKE '%among%' AS has_among,
        cfsql_row.*
    FROM cfsql_columns AS cfsql_row
    UNION ALL BY NAME
    SELECT none.ids AS among, none.ids AS excluding, none.ids AS pinned, none.ids AS recent
    FROM (SELECT CAST(NULL AS "NULL"[]) AS ids) AS none
    WHERE false
) AS input_rows
GROUP BY input_rows.user_key
