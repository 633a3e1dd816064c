-- Macros that validate the arguments of a call.

-- name: checked_list
-- The argument `cfsql_name` if it is a list, a NULL list if it is NULL, and otherwise an error.
-- struct_extract selects by type at bind time, so the result is always a list: given a scalar,
-- unnest or len would fail to bind before error() could run. [''] only supplies a type, and binds
-- faster than a cast.
CREATE OR REPLACE MACRO model.checked_list(cfsql_name, cfsql_value) AS
CASE
    WHEN cfsql_value IS NULL THEN NULL
    WHEN suffix(typeof(cfsql_value), ']') THEN struct_extract(
        { 'list': cfsql_value, 'other': [''] }, CASE WHEN suffix(typeof(cfsql_value), ']') THEN 'list' ELSE 'other' END
    )
    ELSE error(cfsql_name || ' takes a list, not a single value. Write [''tent''], or (SELECT list(item_id) FROM ...).')
END

-- name: list_size
-- A call's n, limited to $max_list_size.
CREATE OR REPLACE MACRO model.list_size(cfsql_n) AS
CASE
    WHEN cfsql_n >= 0 THEN CAST(least(cfsql_n, $max_list_size) AS BIGINT)
    ELSE error('n must be 0 or more')
END

-- name: must_be_seen
-- A call's `seen`: whether a listed item must have been seen, or NULL if either is allowed.
CREATE OR REPLACE MACRO model.must_be_seen(cfsql_seen) AS
CASE cfsql_seen
    WHEN 'exclude' THEN false
    WHEN 'include' THEN NULL
    WHEN 'only' THEN true
    ELSE error('seen must be ''exclude'', ''include'' or ''only''')
END

-- name: has_reranking
-- Whether a call's lists go through sql/serving/reranking.
CREATE OR REPLACE MACRO model.has_reranking(cfsql_boost, cfsql_cap_by, cfsql_cap, cfsql_diversity) AS
cfsql_boost IS NOT NULL OR cfsql_cap_by IS NOT NULL OR cfsql_cap IS NOT NULL OR coalesce(cfsql_diversity, 0) <> 0

-- name: quota
-- The number of rows that `promote` fills in a list. Rounded first, since 0.07 * 100 exceeds 7 as a DOUBLE.
CREATE OR REPLACE MACRO model.quota(cfsql_size, cfsql_fraction) AS
CASE
    WHEN cfsql_fraction NOT BETWEEN 0 AND 1 THEN error('promote_fraction must be from 0 to 1')
    ELSE CAST(ceil(round(cfsql_size * coalesce(cfsql_fraction, $default_promote_fraction), 9)) AS BIGINT)
END
