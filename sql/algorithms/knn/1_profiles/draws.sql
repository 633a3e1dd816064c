-- A seeded random number from 0 to 2^31 - 2 for each subject, by arithmetic that is the same on every
-- engine: multiply, square and multiply again, all modulo the prime 2^31 - 1.
-- One row for each subject.
WITH mixed AS (
    SELECT
        subjects.idx AS subject,
        ((CAST(subjects.idx AS BIGINT) + 1) * 1583458089 + CAST($seed AS BIGINT) * 784588716)
        % 2147483647 AS x
    FROM subjects
)

SELECT
    mixed.subject,
    (mixed.x * mixed.x + mixed.subject) % 2147483647 * 950706376 % 2147483647 AS draw
FROM mixed
