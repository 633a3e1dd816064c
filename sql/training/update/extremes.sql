-- A batch's lowest and highest rating, and its earliest and latest event. One row.
WITH dated AS (
    SELECT
        batch.rating,
        batch.timestamp,
        {
            'day': floor(epoch(batch.timestamp) / 86400),
            'user_id': batch.user_id,
            'item_id': batch.item_id,
            'time_text': CAST(batch.timestamp AS VARCHAR)
        } AS event
    FROM batch
)

SELECT
    min(dated.rating) AS lowest,
    max(dated.rating) AS highest,
    arg_min(dated.event, dated.timestamp) AS earliest,
    arg_max(dated.event, dated.timestamp) AS latest
FROM dated
