-- Spherical k-means on the subjects' preferences. Each round runs `centroids`, then `assignments`.

-- name: seeds
-- One row for each cluster: the $cluster_count subjects with the lowest draws that have a like.
WITH ranked AS (
    SELECT
        draws.subject,
        row_number() OVER (ORDER BY draws.draw ASC, draws.subject ASC) AS cluster_idx
    FROM draws
    WHERE draws.subject IN (SELECT profiles.subject FROM profiles WHERE profiles.preference > 0)
)

SELECT ranked.* FROM ranked WHERE ranked.cluster_idx <= $cluster_count

-- name: centroids
--   centroid(c, f) = Σ preference(s, f) over the members s of c, scaled to length 1
-- One row for each cluster and feature that a member likes.
WITH sums AS (
    SELECT
        members.cluster_idx,
        profiles.feature,
        sum(profiles.preference) AS total
    FROM profiles
    INNER JOIN cluster_members AS members ON profiles.subject = members.subject
    WHERE profiles.preference > 0
    GROUP BY members.cluster_idx, profiles.feature
)

SELECT
    sums.cluster_idx,
    sums.feature,
    sums.total / sqrt(sum(sums.total * sums.total) OVER (PARTITION BY sums.cluster_idx)) AS preference
FROM sums

-- name: assignments
-- One row for each subject, with the cluster whose centroid has the greatest cosine with it.
-- A subject that shares no feature with any centroid joins cluster 1.
WITH ranked AS (
    SELECT
        profiles.subject,
        centroids.cluster_idx,
        row_number() OVER (
            PARTITION BY profiles.subject
            ORDER BY
                round(sum(profiles.preference * centroids.preference), 9) DESC, centroids.cluster_idx ASC
        ) AS rank
    FROM profiles
    INNER JOIN centroids ON profiles.feature = centroids.feature
    WHERE profiles.preference > 0
    GROUP BY profiles.subject, centroids.cluster_idx
)

SELECT
    subjects.idx AS subject,
    coalesce(ranked.cluster_idx, 1) AS cluster_idx
FROM subjects
LEFT JOIN ranked ON subjects.idx = ranked.subject AND ranked.rank = 1
