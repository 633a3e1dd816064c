-- The model's table `info`, from two parallel lists. One row for each key.
SELECT unnest($keys) AS key, unnest($values) AS value
