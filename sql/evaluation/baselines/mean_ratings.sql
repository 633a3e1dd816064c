-- The baseline predictions: the training part's mean or, if $by_item, each item's damped mean.
-- One row for each test pair.
SELECT
    test_pairs.test_user,
    test_pairs.rating,
    $mean_rating + if($by_item, coalesce(trained_items.bias, 0), 0) AS predicted,
    if($by_item AND coalesce(trained_items.users, 0) = 0, 'baseline', $method) AS method
FROM test_pairs
LEFT JOIN trained_items ON test_pairs.item_id = trained_items.item_id
