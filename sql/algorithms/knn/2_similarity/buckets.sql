-- Bounds the time of the self-join in overlaps.sql. The subjects of a hub (a feature with more than
-- $hub_size of them) are split into buckets, each of which counts as a separate feature.

-- name: estimate
-- One row: the number of pairs in the self-join. A feature with n subjects makes n * n pairs, or
-- about n * $hub_size once it is split.
SELECT
    sum(CAST(features.size AS DOUBLE) * least(features.size, $hub_size)) AS pair_count,
    max(features.size) AS max_feature_size
FROM features

-- name: bucketed_profiles
-- A subject has one draw for all hubs, so two subjects that share one bucket share most of them.
-- One row for each rating of a subject with at least $min_overlap; no other can have a neighbor.
SELECT
    profiles.subject,
    profiles.feature + $feature_count * CAST(
        floor(draws.draw / 2147483647e0 * ceil(features.size / CAST($hub_size AS DOUBLE))) AS BIGINT
    ) AS feature,
    profiles.value,
    profiles.preference
FROM profiles
INNER JOIN features ON profiles.feature = features.idx
INNER JOIN draws ON profiles.subject = draws.subject
INNER JOIN subjects ON profiles.subject = subjects.idx
WHERE subjects.size >= $min_overlap
ORDER BY profiles.subject ASC, profiles.feature ASC
