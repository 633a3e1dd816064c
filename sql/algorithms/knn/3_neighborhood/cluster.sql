-- Restricts the neighbors to the subject's cluster (see kmeans.sql).
-- One row for each subject and neighbor.
SELECT pairs.*
FROM above_threshold AS pairs
INNER JOIN cluster_members AS x ON pairs.subject = x.subject
INNER JOIN cluster_members AS y ON pairs.other = y.subject
WHERE x.cluster_idx = y.cluster_idx
