-- The digest that represents each requested ID in an erasure record. The ID is normalized, so that
-- it still matches when the ID type changes: 7.0 is 7, and a UUID is in lower case. It is hashed
-- verbatim only if the target has it and another form of it as two different users.
-- One row for each requested ID.
WITH texts AS (
    SELECT requested.user_id AS text, false AS is_present FROM requested
    UNION ALL
    SELECT DISTINCT CAST(user_rows.user_id AS VARCHAR) AS text, true AS is_present FROM user_rows
),

normalized AS (
    SELECT
        texts.text,
        texts.is_present,
        coalesce(CAST(try_cast(texts.text AS UUID) AS VARCHAR), id_text(texts.text)) AS normalized_text
    FROM texts
),

compared AS (
    SELECT
        request.text,
        request.normalized_text,
        count(present.text) > 1 AND bool_or(present.text = request.text) AS verbatim
    FROM normalized AS request
    LEFT JOIN normalized AS present ON request.normalized_text = present.normalized_text AND present.is_present
    WHERE NOT request.is_present
    GROUP BY request.text, request.normalized_text
)

SELECT
    compared.text,
    sha256($salt || if(compared.verbatim, compared.text, compared.normalized_text)) AS digest,
    compared.verbatim
FROM compared
