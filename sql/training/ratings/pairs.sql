-- The pairs that become ratings: not those whose implicit values net to 0 or less. One row for each.
SELECT every_pair.*
FROM every_pair
WHERE $explicit OR every_pair.rating > 0
