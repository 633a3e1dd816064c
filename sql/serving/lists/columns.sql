-- The public columns of a user's list.
model.item_out(lists.id) AS item_id,
lists.rank,
lists.score,
CASE WHEN lists.tier < 0 THEN 'pinned' ELSE list_extract($methods, lists.tier) END AS method
