-- The variants of the first key that occurs in several letter cases in the JSON file $path.
-- At most one row.
WITH keys AS (
    SELECT DISTINCT unnest(json_keys(objects.json)) AS key
    FROM read_json_objects($path, maximum_object_size = $max_object_bytes, hive_partitioning = false) AS objects
)

SELECT list(keys.key ORDER BY keys.key ASC) AS variants
FROM keys
GROUP BY lower(keys.key)
HAVING count(*) > 1
ORDER BY lower(keys.key) ASC
LIMIT 1
