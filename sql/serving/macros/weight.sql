-- The macro model.weight(rating), for each type of feedback.

-- name: explicit
-- A rating's weight as positive feedback. A dislike has none.
--   weight = (rating - origin) / unit, clamped to [0, 1]
-- On a scale of 1 to 5, the origin is about 2 and a 5 has weight 1.
CREATE OR REPLACE MACRO model.weight(cfsql_rating) AS
least(greatest((cfsql_rating - $weight_origin) / $weight_unit, 0), 1)

-- name: implicit
-- A count's weight as positive feedback. Damped, so that one order of 12,000 does not dominate.
--   weight = log2(1 + value / unit), where the unit is the geometric mean of all values
CREATE OR REPLACE MACRO model.weight(cfsql_rating) AS log2(1 + greatest(cfsql_rating, 0) / $weight_unit)

-- name: binary
-- Every interaction has the same weight.
CREATE OR REPLACE MACRO model.weight(cfsql_rating) AS CAST(cfsql_rating > 0 AS DOUBLE)
