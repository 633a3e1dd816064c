-- TF-IDF profiles of the items, or of the users, from the terms of their attributes.
--   x(i, t) = sqrt(t's fraction of its cell) * ln(profiles / profiles with t) / spread(field)
-- A field's spread is the RMS length of its cells' vectors, and at least 1, so that a long
-- description counts no more than a category. Each profile is then scaled to length 1.
-- A term that occurs in one profile matches nothing: it is dropped, and a field with only such terms,
-- like an ID, is ignored. One row for each profile and term, at most 64 for each profile.
WITH vocabulary AS (
    SELECT
        terms.field,
        terms.term,
        count(*) AS document_frequency,
        -- All knots of a number have one IDF, or a rare extreme value would dominate the profile.
        CASE
            WHEN bool_or(terms.is_knot) THEN 1
            ELSE ln((SELECT count(DISTINCT terms.idx) FROM terms) / count(*))
        END AS idf,
        CAST(row_number() OVER (ORDER BY terms.field ASC, terms.term ASC) AS INTEGER) AS term_idx
    FROM terms
    GROUP BY terms.field, terms.term
),

weighted AS (
    SELECT
        terms.idx,
        terms.field,
        vocabulary.term_idx,
        vocabulary.document_frequency > 1 AND vocabulary.idf > 0 AS is_shared,
        vocabulary.idf * sqrt(
            terms.frequency / sum(terms.frequency) OVER (PARTITION BY terms.idx, terms.field)
        ) AS weight
    FROM terms
    INNER JOIN vocabulary ON terms.field = vocabulary.field AND terms.term = vocabulary.term
),

fields AS (
    SELECT
        weighted.field,
        greatest(sqrt(sum(weighted.weight ^ 2) / count(DISTINCT weighted.idx)), 1) AS spread
    FROM weighted
    GROUP BY weighted.field
    HAVING bool_or(weighted.is_shared)
),

scaled AS (
    SELECT
        weighted.idx,
        weighted.term_idx,
        weighted.field,
        weighted.is_shared,
        CAST(
            weighted.weight / fields.spread
            / sqrt(sum((weighted.weight / fields.spread) ^ 2) OVER (PARTITION BY weighted.idx))
            AS FLOAT
        ) AS weight
    FROM weighted
    INNER JOIN fields ON weighted.field = fields.field
)

SELECT
    scaled.idx,
    scaled.term_idx,
    scaled.weight,
    list_contains(CAST($embedding_fields AS INTEGER[]), scaled.field) AS is_centroid
FROM scaled
WHERE scaled.is_shared
QUALIFY
    row_number() OVER (PARTITION BY scaled.idx ORDER BY scaled.weight DESC, scaled.term_idx ASC) <= 64
ORDER BY scaled.idx ASC, scaled.term_idx ASC
