-- Aggregation: the center, plus the neighbors' deviations, weighted by similarity.
--   predicted(s, f) = center(s, f) + Σ similarity(s, n) * deviation(n, f) / (Σ |similarity| + pull)
-- The neighbors n are chosen at query time: the first $neighbors of s's candidates that have rated f.
-- With no neighbor, a mean-centered prediction is the mean; any other is NULL, for the baseline.
-- One row for each request of the batch (see predictions.sql).
CREATE OR REPLACE MACRO algorithm.aggregation(cfsql_table) AS TABLE
WITH cfsql_batch AS NOT MATERIALIZED (FROM query_table(cfsql_table)),

cfsql_raters AS (
    SELECT
        batch.request,
        deviations.deviation,
        -- A single join key forces this join order on DuckDB, in which the raters are streamed.
        CAST(batch.subject AS BIGINT) * $subject_count + deviations.subject AS pair
    FROM algorithm.deviations AS deviations
    INNER JOIN cfsql_batch AS batch ON deviations.feature = batch.feature
),

cfsql_similarities AS (
    SELECT
        CAST(pairs.subject AS BIGINT) * $subject_count + pairs.other AS pair,
        pairs.similarity,
        -- The order of 3_neighborhood/random.sql, or of top.sql.
        coalesce(pairs.lot, CAST(-1e9 * pairs.similarity AS BIGINT)) * 2147483648
        + pairs.other AS sort_key
    FROM (FROM algorithm.candidates UNION ALL BY NAME SELECT 0 AS lot WHERE false) AS pairs
    WHERE pairs.subject IN (SELECT batch.subject FROM cfsql_batch AS batch)
),

cfsql_neighbor_ratings AS (
    SELECT
        raters.request,
        CASE
            WHEN $has_neighbor_limit
                THEN list_sum(min_by(neighbors.similarity * raters.deviation, neighbors.sort_key, $neighbors))
            ELSE sum(neighbors.similarity * raters.deviation)
        END AS weighted_sum,
        CASE
            WHEN $has_neighbor_limit
                THEN list_sum(min_by(abs(neighbors.similarity), neighbors.sort_key, $neighbors))
            ELSE sum(abs(neighbors.similarity))
        END AS similarity_sum
    FROM cfsql_raters AS raters
    INNER JOIN cfsql_similarities AS neighbors ON raters.pair = neighbors.pair
    GROUP BY raters.request
)

SELECT
    batch.number,
    batch.request,
    CASE
        WHEN sums.similarity_sum > 0
            THEN round(batch.center + sums.weighted_sum / (sums.similarity_sum + $pull), 10)
        WHEN $falls_back_to_center THEN batch.center
    END AS predicted
FROM cfsql_batch AS batch
LEFT JOIN cfsql_neighbor_ratings AS sums ON batch.request = sums.request
