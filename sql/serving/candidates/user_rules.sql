-- Applies the columns `among` and `excluding` of the caller's table. One row for each candidate that remains.
SELECT candidates.*
FROM cfsql_unfiltered AS candidates
LEFT JOIN (
    SELECT listed.request, model.item_key(listed.id) AS id, bool_and(listed.is_admitted) AS is_admitted
    FROM (
        SELECT requests.request, unnest(requests.among) AS id, true AS is_admitted FROM cfsql_all_requests AS requests
        UNION ALL
        SELECT requests.request, unnest(requests.excluding), false FROM cfsql_all_requests AS requests
    ) AS listed
    GROUP BY listed.request, model.item_key(listed.id)
) AS rules ON candidates.request = rules.request AND candidates.id = rules.id
WHERE coalesce(rules.is_admitted, (SELECT NOT bool_or(requests.has_among) FROM cfsql_all_requests AS requests))
