-- The boosts from Python. $json parses faster than a list of constants. One row for each.
SELECT unnest(from_json($json, '[{"user_id": "VARCHAR", "item_id": "VARCHAR", "boost": "DOUBLE"}]'), recursive := true)
