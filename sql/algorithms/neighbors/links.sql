-- Item co-occurrence: a cosine that discounts active users and popular items.
--   weight(i → j) = Σ_users (weight(u, i) * weight(u, j) / √items of u) / (users of i^0.7 * √users of j)
-- A hub, which is among the top neighbors of many items, would appear in every list. So the weights
-- of each j are then divided by their sum ^ 0.4. Last, each is raised to the power $exponent, so that one
-- strong link outweighs several weak ones.
-- Only each user's latest $max_items are read, which bounds the self-join.
-- One row for each item and each of its top 100 neighbors.
WITH likes AS MATERIALIZED (
    SELECT latest.* REPLACE (latest.weight * pow(count(*) OVER (PARTITION BY latest.user_idx), -0.25) AS weight)
    FROM (
        SELECT ratings.user_idx, ratings.item_idx, sqrt(least(ratings.weight, 1)) AS weight
        FROM ratings
        WHERE ratings.weight > 0
        QUALIFY row_number() OVER (
            PARTITION BY ratings.user_idx
            ORDER BY ratings.last_at DESC NULLS LAST, hash(ratings.user_idx, ratings.item_idx) ASC
        ) <= $max_items
    ) AS latest
),

counts AS (
    SELECT likes.item_idx, pow(count(*), 0.7) AS as_source, sqrt(count(*)) AS as_target
    FROM likes
    GROUP BY likes.item_idx
),

pairs AS MATERIALIZED (
    SELECT one.item_idx AS source, other.item_idx AS target, sum(one.weight * other.weight) AS total
    FROM likes AS one
    INNER JOIN likes AS other ON one.user_idx = other.user_idx AND one.item_idx < other.item_idx
    GROUP BY one.item_idx, other.item_idx
),

links AS NOT MATERIALIZED (
    SELECT
        pairs.source AS key,
        pairs.target AS item_idx,
        CAST(pairs.total / sources.as_source / targets.as_target AS FLOAT) AS weight
    FROM (FROM pairs UNION ALL SELECT pairs.target, pairs.source, pairs.total FROM pairs) AS pairs
    INNER JOIN counts AS sources ON pairs.source = sources.item_idx
    INNER JOIN counts AS targets ON pairs.target = targets.item_idx
),

-- A heap finds the 101st weight in a fraction of the time of a window function. The hash breaks
-- ties: it adds less than the last digit of a FLOAT.
keyed AS NOT MATERIALIZED (
    SELECT links.*, links.weight * (1 + hash(links.key, links.item_idx) * 1e-28) AS sort_key FROM links
),

cutoffs AS (SELECT keyed.key, coalesce(max(keyed.sort_key, 101)[101], 0) AS sort_key FROM keyed GROUP BY keyed.key),

best AS MATERIALIZED (
    SELECT keyed.key, keyed.item_idx, keyed.weight
    FROM keyed
    INNER JOIN cutoffs ON keyed.key = cutoffs.key
    WHERE keyed.sort_key > cutoffs.sort_key
),

hubs AS (SELECT best.item_idx, pow(sum(best.weight), 0.4) AS hubness FROM best GROUP BY best.item_idx)

SELECT best.key, best.item_idx, CAST(pow(best.weight / hubs.hubness, $exponent) AS FLOAT) AS weight
FROM best
INNER JOIN hubs ON best.item_idx = hubs.item_idx
