-- The tier and the score of each candidate.

-- name: candidates
-- Each item that `seen` admits, with its tier and score. A lower tier comes first, whatever the scores:
-- pinned items, the algorithm, the cold start, popularity. Only `explain_score` reads `terms`, and the
-- optimizer removes it elsewhere. One row for each request and item.
SELECT
    scores.request, scores.size, scores.id,
    CASE
        WHEN scores.pin IS NOT NULL THEN scores.pin - 1000000000
        WHEN scores.score IS NOT NULL OR (scores.must_be_seen AND NOT $scores_repeats) THEN 1
        WHEN scores.cold_start_score IS NOT NULL THEN 2
        ELSE $popular_tier
    END AS tier,
    coalesce(
        CASE WHEN scores.pin IS NOT NULL THEN 0 WHEN scores.must_be_seen THEN $seen_only_score END,
        scores.score, scores.cold_start_score, scores.popularity
    ) AS score,
    0 AS position,
    scores.terms
FROM (
    SELECT parts.*, CAST($score AS DOUBLE) AS score, $terms AS terms
    FROM (
        SELECT
            pairs.request, pairs.size, pairs.must_be_seen, pairs.popularity, history.seen, history.events, history.last_at,
            model.item_key(pairs.item_id) AS id, pairs.pin,
            $cold_start_score AS cold_start_score,
            $term_columns
        FROM ($pairs) AS pairs
        LEFT JOIN cfsql_sums AS sums ON pairs.request = sums.request AND pairs.item_idx = sums.item_idx
        LEFT JOIN cfsql_history AS history ON pairs.request = history.request AND pairs.item_idx = history.item_idx
    ) AS parts
) AS scores
WHERE $is_eligible AND CASE scores.must_be_seen
    WHEN true THEN scores.seen AND scores.events IS NOT NULL
    WHEN false THEN scores.seen IS NOT TRUE
    ELSE true
END

-- name: seen_only_score
-- The score under seen := 'only' of an algorithm that does not score repeats: how often and how
-- recently the user had the item, its popularity, and the algorithm's score mapped to between 0 and 2.
ln(greatest(scores.events, 1))
- 0.5e0 * ln(1 + coalesce(model.age(scores.last_at), 0) / 30)
+ 0.25e0 * ln(1 + scores.popularity)
+ coalesce(1 + scores.score / (1 + abs(scores.score)), 0)
