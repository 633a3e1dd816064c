-- The test pairs that are also in the training part. A pair is `trained_on` if it is the same event:
-- it has the same time or, without times, the same explicit rating. Any other may be a repeat
-- purchase or a changed rating; it certainly is if it `is_later`. One row for each such pair.
SELECT
    test_pairs.test_user,
    test_pairs.item_id,
    coalesce(
        test_pairs.last_at IN (histories.first_at, histories.last_at),
        $explicit AND test_pairs.rating = histories.rating
    ) AS trained_on,
    coalesce(test_pairs.last_at > histories.last_at, false) AS is_later
FROM test_pairs
INNER JOIN histories
    ON test_pairs.user_id = histories.user_id AND test_pairs.item_id = histories.item_id
WHERE histories.seen OR test_pairs.rating = histories.rating OR trained_on
