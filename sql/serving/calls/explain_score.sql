-- The terms of one item's score for one user, by signal. A score that is not a blend has one term,
-- which is named after its method. One row for each signal, the largest contribution first.
WITH cfsql_request AS MATERIALIZED ({{ serving/requests/one_user.sql }}),

cfsql_filter AS NOT MATERIALIZED ({{ serving/requests/specified_items.sql }}),

cfsql_recent AS ($recent),

cfsql_terms AS (
    SELECT
        scores.score,
        unnest(CASE WHEN scores.tier = 1 AND $is_blend THEN $signals ELSE [list_extract($methods, scores.tier)] END) AS signal,
        unnest(CASE WHEN scores.tier = 1 AND $is_blend THEN scores.terms ELSE [scores.score] END) AS contribution
    FROM model.score_items('cfsql_request', 'cfsql_recent', 'cfsql_filter') AS scores
)

SELECT
    signals.signal,
    -- A repeat scales the other terms and adds to them, so its contribution is the remainder.
    CASE
        WHEN signals.signal = 'habit' THEN signals.score - sum(signals.total) FILTER (signals.signal <> 'habit') OVER ()
        ELSE signals.total
    END AS contribution
FROM (
    SELECT terms.signal, terms.score, sum(terms.contribution) AS total
    FROM cfsql_terms AS terms
    WHERE terms.signal IS NOT NULL AND terms.contribution IS NOT NULL
    GROUP BY terms.signal, terms.score
) AS signals
ORDER BY 2 DESC, 1 ASC
