-- The users that have an entry in the erasure record $json: digest = sha256(salt || the ID as text).
-- A merged record has several salts. Format 2 did not normalize a UUID that was stored as text, so
-- both forms are tried. erased_at is NULL if revoked. One row for each user and matching entry.
WITH entries AS NOT MATERIALIZED (
    SELECT
        documents.entry[1] AS salt,
        documents.entry[2] AS digest,
        CAST(documents.entry[3] AS BOOLEAN) AS verbatim,
        CAST(documents.entry[4] AS TIMESTAMP) AS erased_at
    FROM unnest(from_json($json, '[["VARCHAR"]]')) AS documents (entry)
),

users AS (
    SELECT distinct_ids.user_id, CAST(distinct_ids.user_id AS VARCHAR) AS text
    FROM (SELECT DISTINCT user_rows.user_id FROM user_rows) AS distinct_ids
),

variants AS (
    SELECT
        users.user_id,
        schemes.salt,
        schemes.verbatim,
        unnest(
            CASE
                WHEN schemes.verbatim THEN [users.text]
                ELSE list_distinct([id_text(users.text), CAST(try_cast(users.text AS UUID) AS VARCHAR)])
            END
        ) AS text
    FROM users
    CROSS JOIN (SELECT DISTINCT entries.salt, entries.verbatim FROM entries) AS schemes
)

SELECT variants.user_id, entries.salt, entries.digest, entries.verbatim, entries.erased_at
FROM variants
INNER JOIN entries
    ON sha256(variants.salt || variants.text) = entries.digest AND variants.verbatim = entries.verbatim
