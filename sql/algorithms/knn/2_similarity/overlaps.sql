-- A self-join finds every two subjects that share a feature, and sums over what they share.
-- x is the subject's value and y the other's. Only the sums that are read get computed.
-- One row for each such pair, in both orders, and for each subject with itself.
SELECT
    x.subject,
    y.subject AS other,
    count(*) AS overlap,
    sum(x.value) AS sum_x,
    sum(y.value) AS sum_y,
    sum(x.value * x.value) AS sum_xx,
    sum(y.value * y.value) AS sum_yy,
    sum(x.value * y.value) AS sum_xy,
    sum(x.preference * y.preference) AS cosine_of_likes
FROM profiles AS y
INNER JOIN profiles AS x ON y.feature = x.feature
GROUP BY x.subject, y.subject
