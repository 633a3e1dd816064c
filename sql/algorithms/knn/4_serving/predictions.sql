-- Runs aggregation.sql on one batch of requests after another, so that memory stays bounded however
-- many ratings are requested. The recursion is only a loop.
-- One row for each request that has a prediction.
WITH RECURSIVE cfsql_batches AS MATERIALIZED (
    SELECT
        -- A subject's candidates take about as much memory as 10 requests. Batch 0 is small.
        (
            row_number() OVER (ORDER BY subjects.idx ASC, pairs.request ASC)
            + 10 * dense_rank() OVER (ORDER BY subjects.idx ASC)
            + $batch_size - 500
        ) // $batch_size AS number,
        pairs.request,
        subjects.idx AS subject,
        features.idx AS feature,
        subjects.center + features.center AS center
    FROM cfsql_requested_pairs AS pairs
    INNER JOIN algorithm.subjects AS subjects ON pairs.subject = subjects.idx
    INNER JOIN algorithm.features AS features ON pairs.feature = features.idx
),

cfsql_results AS (
    -- Outside the loop DuckDB reads only the requested subjects, which makes a small call fast.
    (
        WITH cfsql_next AS (
            SELECT batches.* FROM cfsql_batches AS batches WHERE batches.number = 0
        )

        FROM algorithm.aggregation('cfsql_next')
        UNION ALL
        -- DuckDB gives a round of a recursion as many threads as the last round's rows seem to need.
        -- Batch 0 is small, so it is padded with rows that predict nothing, if another follows.
        SELECT 0 AS number, NULL AS request, unnest(list_resize(CAST([] AS DOUBLE[]), 32768)) AS predicted
        FROM cfsql_batches AS batches
        HAVING max(batches.number) > 0
    )
    UNION ALL
    (
        WITH cfsql_next AS (
            SELECT batches.*
            FROM cfsql_batches AS batches
            WHERE batches.number = (SELECT max(results.number) + 1 FROM cfsql_results AS results)
        )

        FROM algorithm.aggregation('cfsql_next')
    )
)

SELECT results.request, results.predicted FROM cfsql_results AS results WHERE results.predicted IS NOT NULL
