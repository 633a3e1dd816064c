SELECT
    customer_id AS user_id,
    sku AS item_id,
    quantity,
    ordered_at AS timestamp
FROM {{ source('shop', 'orders') }}
