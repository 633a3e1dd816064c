-- The row of item_filter.sql#arguments that admits only $item_ids, for a call that scores specified items.
SELECT true AS has_among, model.checked_list('items', $item_ids) AS among_ids, CAST(NULL AS VARCHAR[]) AS excluded_ids
