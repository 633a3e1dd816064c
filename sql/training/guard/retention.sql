-- How many of the old model's ids with at least $min_pair_count pairs the new model has: of all,
-- and of those that were active in the overlap, which starts at the new model's $new_from.
--   recurrence = of the old ids active in the second half of the old period, the fraction that were
--   active in the first half too
-- One row.
WITH ids AS (
    SELECT
        old_ids.first_at,
        old_ids.last_at,
        new_ids.id IS NOT NULL AS is_retained,
        old_ids.last_at >= CAST($new_from AS TIMESTAMP) AS is_in_overlap,
        CAST($old_from AS TIMESTAMP) + to_seconds($old_days * 43200) AS midpoint
    FROM old_ids
    LEFT JOIN new_ids ON old_ids.id = new_ids.id
    WHERE old_ids.pair_count >= $min_pair_count
)

SELECT
    count(*) AS id_count,
    count(*) FILTER (ids.is_retained) AS retained_count,
    count(*) FILTER (ids.is_in_overlap) AS overlap_count,
    count(*) FILTER (ids.is_in_overlap AND ids.is_retained) AS overlap_retained_count,
    coalesce(avg(CAST(ids.first_at < ids.midpoint AS INTEGER)) FILTER (ids.last_at >= ids.midpoint), 0) AS recurrence
FROM ids
