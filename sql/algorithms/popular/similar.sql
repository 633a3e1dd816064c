-- Similarity by shared likes, computed at query time. The subjects are the items and the features
-- the users, or the reverse.
--   similarity(i, j) = likes in common / sqrt(ratings of i * ratings of j)
-- One row for each request and subject that shares a liked feature with it.
SELECT
    requests.request,
    y.subject AS idx,
    count(*) / sqrt(CAST(x_subject.ratings AS DOUBLE) * y_subject.ratings) AS score
FROM cfsql_requests AS requests
INNER JOIN cfsql_cells AS x ON requests.idx = x.subject
INNER JOIN cfsql_cells AS y ON x.feature = y.feature
INNER JOIN cfsql_subjects AS x_subject ON requests.idx = x_subject.idx
INNER JOIN cfsql_subjects AS y_subject ON y.subject = y_subject.idx
WHERE x.weight > 0 AND y.weight > 0
GROUP BY requests.request, y.subject, x_subject.ratings, y_subject.ratings
