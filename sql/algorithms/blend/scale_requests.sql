-- The requests on which the base scales of features are measured. One row for each of 256 users.
SELECT
    row_number() OVER (ORDER BY hash(CAST(users.user_id AS VARCHAR)) ASC) AS request,
    users.user_idx,
    CAST(NULL AS INTEGER[]) AS recent
FROM users
WHERE users.ratings > 0
QUALIFY request <= 256
