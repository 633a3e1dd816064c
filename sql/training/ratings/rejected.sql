-- The pairs that lists exclude although they have no rating: items that a user disliked, returned in
-- full, or saw only through an event type with no weight. One row for each, if its item has an index.
SELECT user_index.idx AS user_idx, item_index.idx AS item_idx
FROM every_pair
INNER JOIN user_index ON every_pair.user_id = user_index.id
INNER JOIN item_index ON every_pair.item_id = item_index.id
WHERE NOT $explicit AND every_pair.rating <= 0 AND every_pair.is_rejected
ORDER BY user_index.idx ASC, item_index.idx ASC
