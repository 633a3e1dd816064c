-- The score is the item's popularity; with `days`, its user count in that period; with `rising`, its growth.
-- One row for each eligible item that has a score.
WITH cfsql_scores AS (
    SELECT items.item_idx, items.popularity AS score
    FROM (SELECT true AS cfsql_is_true WHERE days IS NULL AND rising IS NOT TRUE) AS call
    CROSS JOIN model.items AS items
    WHERE items.popularity > 0 AND items.ratings > 0
    UNION ALL
    SELECT counts.item_idx, counts.current_count
    FROM (SELECT true AS cfsql_is_true WHERE days IS NOT NULL AND rising IS NOT TRUE) AS call
    CROSS JOIN cfsql_counts AS counts
    WHERE counts.current_count > 0
    UNION ALL
    SELECT growth.item_idx, growth.growth
    FROM (SELECT true AS cfsql_is_true WHERE rising IS TRUE) AS call
    CROSS JOIN cfsql_growth AS growth
    WHERE growth.growth > 1
    UNION ALL
    SELECT CAST(error('trending by days or rising needs a model that was trained with times') AS INTEGER), 0
    WHERE $data_through IS NULL AND (days IS NOT NULL OR rising)
)

SELECT 0 AS request, arguments.cfsql_size AS size, model.item_key(eligible.item_id) AS id, 1 AS tier, scores.score, 0 AS position
FROM (SELECT (among, excluding) AS cfsql_unused, model.list_size(n) AS cfsql_size) AS arguments
CROSS JOIN cfsql_scores AS scores
INNER JOIN cfsql_eligible_items AS eligible ON scores.item_idx = eligible.item_idx
