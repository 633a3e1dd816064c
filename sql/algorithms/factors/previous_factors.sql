-- The previous model's vectors. One row for each user, or item, that still has ratings.
SELECT previous.idx, previous.factors
FROM previous
INNER JOIN entities ON previous.idx = entities.idx
WHERE entities.ratings > 0
