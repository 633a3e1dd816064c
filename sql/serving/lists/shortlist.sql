-- Lists that are a prefix of a stored shortlist, and so need no scoring.

-- name: is_sufficient
-- Whether the arguments of `recommend` leave at least n items of any stored shortlist.
(
    n + coalesce(len(try_cast(excluding AS VARCHAR[])), 0) <= $shortlist
    AND seen = 'exclude'
    AND typeof(among) = '"NULL"'
    AND coalesce(CAST(pinned AS VARCHAR), '[]') = '[]'
    AND coalesce(CAST(recent AS VARCHAR), '[]') = '[]'
    AND coalesce(CAST(promote AS VARCHAR), '[]') = '[]'
    AND NOT model.has_reranking(boost, cap_by, cap, diversity)
) IS TRUE

-- name: one_user
-- The macro model.read_shortlist, which has no rows unless the shortlist suffices.
-- A prefix of one user's stored shortlist, without the excluded items. An unknown user has the
-- index -1, under which the popular items are stored. One row for each rank.
SELECT
    request.user_id,
    model.item_out(items.item_id) AS item_id,
    row_number() OVER (ORDER BY shortlists.rank ASC) AS rank,
    CAST(shortlists.score AS DOUBLE) AS score,
    list_extract($methods, shortlists.tier) AS method
FROM (
    SELECT model.user_id(user), model.list_size(n), model.item_list(model.checked_list('excluding', excluding))
    WHERE {{ serving/lists/shortlist.sql#is_sufficient }}
) AS request (user_id, size, excluded_ids)
LEFT JOIN model.users AS users ON model.user_key(request.user_id) = users.user_id
INNER JOIN model.shortlists AS shortlists ON coalesce(users.user_idx, -1) = shortlists.user_idx
INNER JOIN model.items AS items ON shortlists.item_idx = items.item_idx
WHERE list_contains(request.excluded_ids, model.item_key(items.item_id)) IS NOT TRUE
QUALIFY row_number() OVER (ORDER BY shortlists.rank ASC) <= request.size

-- name: python_call
-- The shortlist branch of `recommend` alone, for Python, which knows its arguments' values and so need
-- not bind the other branch. One row for each rank.
FROM model.read_shortlist(user, n, among, excluding, pinned, seen, recent, boost, cap_by, cap, diversity, promote, promote_fraction)
UNION ALL BY NAME
SELECT CAST(error('The model was replaced by one with a smaller shortlist. Call recommend again.') AS BIGINT) AS rank
WHERE NOT {{ serving/lists/shortlist.sql#is_sufficient }}
ORDER BY rank ASC

-- name: many_users
-- One row for each request and rank.
SELECT
    requests.request, items.item_id AS id, CAST(shortlists.rank AS BIGINT) AS rank,
    CAST(shortlists.score AS DOUBLE) AS score, CAST(shortlists.tier AS INTEGER) AS tier
FROM cfsql_requests AS requests
INNER JOIN model.shortlists AS shortlists ON requests.user_idx = shortlists.user_idx
INNER JOIN model.items AS items ON shortlists.item_idx = items.item_idx
WHERE shortlists.rank <= requests.size
