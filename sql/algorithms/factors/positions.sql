-- Random draws are seeded by an ID's rank in natural order (2 before 10, u2 before u10) among the
-- IDs with ratings. So a model does not depend on the type of its IDs, or on unrated listed items.
-- One row for each user, or item.
SELECT
    entities.idx,
    row_number() OVER (
        ORDER BY
            entities.ratings = 0 ASC,
            length(CAST(entities.id AS VARCHAR)) ASC,
            CAST(entities.id AS VARCHAR) ASC
    ) AS position
FROM entities
