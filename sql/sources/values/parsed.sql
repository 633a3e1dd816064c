-- A source's events, with parsed IDs, ratings and times. A blank quantity is 1. The $missing values
-- mean unrated, and the $missing_days, counted from 1970, mean no time. Each bad_* column has the text
-- that did not parse. One row for each row of the source, usable or not.
SELECT
    user_id,
    item_id,
    user_written,
    item_written,
    CASE
        WHEN NOT $has_quantities OR rating_text IS NOT NULL OR NOT isnan(rating_value) THEN rating_value
        ELSE 1
    END AS rating,
    CASE
        WHEN isfinite(event_time) AND (
            len($missing_days) = 0 OR NOT list_contains($missing_days, floor(epoch(event_time) / 86400))
        ) THEN event_time
    END AS timestamp,
    event,
    step,
    user_id IS NOT NULL AND item_id IS NOT NULL AS has_ids,
    has_ids AND isfinite(rating)
    AND (len($missing) = 0 OR NOT list_contains(try_cast($missing AS DOUBLE[]), rating)) AS usable,
    user_id IS NULL AND item_id IS NULL AND (rating IS NULL OR NOT $has_ratings) AS blank,
    CASE WHEN rating IS NULL THEN rating_text END AS bad_rating,
    CASE
        WHEN event_time IS NULL
            THEN coalesce(time_text, CASE WHEN isfinite(time_number) THEN format('{:.0f}', time_number) END)
    END AS bad_time,
    order_text AS bad_order,
    position
FROM cells
