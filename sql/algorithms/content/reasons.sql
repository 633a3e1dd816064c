-- What each of a user's rated or recent items adds to an item's score.
--   weight(j) = weight of the rating of j * similarity(i, j)
-- One row for each request and other such item that shares a term with the requested item.
SELECT
    requests.request,
    requests.user_idx,
    history.item_idx,
    round(sum(CAST(history.weight AS DOUBLE) * x.weight * y.weight), 6) AS weight
FROM cfsql_requests AS requests
INNER JOIN cfsql_history AS history ON requests.request = history.request
INNER JOIN algorithm.profiles AS x ON requests.item_idx = x.item_idx
INNER JOIN algorithm.profiles AS y
    ON history.item_idx = y.item_idx AND x.term_idx = y.term_idx
WHERE requests.item_idx <> history.item_idx
GROUP BY requests.request, requests.user_idx, history.item_idx
