-- The counts of each test user that do not depend on the algorithm. A user is `known` who has a
-- rating in the training part; all are, if that part is unknown. One row for each test user.
WITH activity AS (
    SELECT histories.user_id, count(*) AS trained_on
    FROM histories
    WHERE NOT histories.rejected
    GROUP BY histories.user_id
),

tested AS (
    SELECT
        test_pairs.test_user,
        test_pairs.user_id,
        count(*) AS pairs,
        count(*) FILTER (trained_items.users > 0) AS known_items
    FROM test_pairs
    LEFT JOIN trained_items ON test_pairs.item_id = trained_items.item_id
    GROUP BY test_pairs.test_user, test_pairs.user_id
),

relevance AS (
    SELECT
        relevant_pairs.test_user,
        count(*) AS relevant,
        sum(trained_items.users) AS relevant_popularity
    FROM relevant_pairs
    LEFT JOIN trained_items ON relevant_pairs.item_id = trained_items.item_id
    GROUP BY relevant_pairs.test_user
)

SELECT
    tested.test_user,
    tested.user_id,
    activity.trained_on IS NOT NULL OR NOT $has_training AS known,
    coalesce(activity.trained_on, 0) AS trained_on,
    tested.pairs,
    if($has_training, tested.pairs - if(known, tested.known_items, 0), NULL) AS unknown_pairs,
    coalesce(relevance.relevant, 0) AS relevant,
    relevance.relevant_popularity
FROM tested
LEFT JOIN activity ON tested.user_id = activity.user_id
LEFT JOIN relevance ON tested.test_user = relevance.test_user
