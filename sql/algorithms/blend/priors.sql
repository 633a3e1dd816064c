-- The part of a blend's score that does not depend on the user.
-- One row for each item that is rated or, if content can score it, listed.

-- name: item_features
-- The features of sql/algorithms/trend/features.sql, and two that correct the signals' bias for rare
-- or popular items. Neither depends on the size of the data, so weights carry over from a sample.
--   (ln users - its mean over all ratings)² / 10
--   ln (length of the ALS vector / mean length + 0.02), or 0 without a vector
WITH lengths AS (
    SELECT vectors.item_idx, sqrt(CAST(array_inner_product(vectors.factors, vectors.factors) AS DOUBLE)) AS length
    FROM item_factors AS vectors
)

SELECT
    trends.item_idx,
    list_concat(trends.features, [
        pow(trends.features[1] - typical.log_users, 2) / 10,
        coalesce(ln(lengths.length / avg(lengths.length) OVER () + 0.02), 0)
    ]) AS features
FROM trends
CROSS JOIN (SELECT weighted_avg(trends.features[1], exp(trends.features[1])) AS log_users FROM trends) AS typical
LEFT JOIN lengths ON trends.item_idx = lengths.item_idx

-- name: with_novelty
-- The features of #item_features, and two for a model with item attributes: 1 if the item has no
-- ratings, and its freshness (see sql/algorithms/trend/freshness.sql).
SELECT
    base_features.item_idx,
    list_concat(base_features.features, [CAST(items.ratings = 0 AS DOUBLE), coalesce(freshness.freshness, 0)]) AS features
FROM base_features
INNER JOIN items ON base_features.item_idx = items.item_idx
LEFT JOIN freshness ON base_features.item_idx = freshness.item_idx

-- name: no_freshness
-- Replaces the freshness of a model without publication times. No rows.
SELECT 0 AS item_idx, 0e0 AS freshness WHERE false

-- name: scores
-- The weighted sum of those features, in each context. The weights were learned for the weeks of the
-- holdout. A term of weight $next_day_weight shifts them toward the next day, whose forecast is `popularity`:
--   0.8 ln(1 + popularity / its unit) - 0.4 ln(1 + slow users / their unit)
-- The slow users have a half-life of a sixteenth of the data's period. A unit is the 30th highest value,
-- and at least a hundredth of the highest.
WITH counts AS (
    SELECT features.*, items.popularity AS fast, greatest(exp(features.features[3]) - 0.3, 0) AS slow
    FROM item_features AS features
    INNER JOIN items ON features.item_idx = items.item_idx
),

units AS (
    SELECT
        greatest(max(counts.fast, 30)[30], max(counts.fast) / 100, 1e-9) AS fast,
        greatest(max(counts.slow, 30)[30], max(counts.slow) / 100, 1e-9) AS slow
    FROM counts
)

SELECT
    counts.item_idx,
    list_transform($prior_weights, lambda weights: round(
        list_inner_product(counts.features, weights)
        + $next_day_weight * (0.8 * ln(1 + counts.fast / units.fast) - 0.4 * ln(1 + counts.slow / units.slow)),
        9
    )) AS scores
FROM counts
CROSS JOIN units
ORDER BY counts.item_idx ASC
