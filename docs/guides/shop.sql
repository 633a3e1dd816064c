-- A small simulated shop for the guides: products, stock, and the orders and views of 90 customers.
-- Each customer buys from one category, and buys its first product in every order.
CREATE TABLE products AS
FROM (VALUES
    ('C1', 'Coffee beans', 'coffee', 9), ('C2', 'Coffee filters', 'coffee', 3),
    ('C3', 'Coffee grinder', 'coffee', 45), ('C4', 'Coffee pot', 'coffee', 25),
    ('C5', 'Coffee cups', 'coffee', 12), ('C6', 'Coffee scales', 'coffee', 30),
    ('G1', 'Garden compost', 'garden', 6), ('G2', 'Garden gloves', 'garden', 8),
    ('G3', 'Garden trowel', 'garden', 11), ('G4', 'Garden hose', 'garden', 28),
    ('G5', 'Garden shears', 'garden', 19), ('G6', 'Garden twine', 'garden', 2),
    ('D1', 'Dog food', 'pets', 22), ('D2', 'Dog lead', 'pets', 14),
    ('D3', 'Dog bowl', 'pets', 7), ('D4', 'Dog bed', 'pets', 55),
    ('D5', 'Dog brush', 'pets', 9), ('D6', 'Dog ball', 'pets', 4),
    ('POST', 'Postage', NULL, 4)
) AS products (sku, title, category, price);

CREATE TABLE stock AS
SELECT products.sku, if(products.sku IN ('C2', 'G4'), 0, 50) AS on_hand, 0.6 * products.price AS unit_cost
FROM products;

CREATE TABLE orders AS
SELECT
    10 * customer_id + visit AS order_id,
    customer_id,
    unnest([shelf || 1, shelf || (2 + (customer_id // 3 + visit) % 5), 'POST']) AS sku,
    1 + visit % 2 AS quantity,
    DATE '2025-01-01' + CAST(customer_id + 30 * visit AS INTEGER) AS ordered_at
FROM (SELECT id AS customer_id, 'CGD'[1 + id % 3] AS shelf FROM range(1, 91) AS ids (id))
CROSS JOIN range(1, 4) AS visits (visit);

-- A credit note for each tenth customer's last order.
INSERT INTO orders
SELECT order_id + 1, customer_id, sku, -quantity, ordered_at + 3
FROM orders
WHERE customer_id % 10 = 0 AND order_id % 10 = 3 AND sku NOT LIKE '%1' AND sku <> 'POST';

-- People look at what they go on to buy and, in the last week, at the garden shears.
CREATE TABLE page_views AS
SELECT customer_id, sku, ordered_at - 1 AS viewed_at FROM orders WHERE quantity > 0 AND sku <> 'POST'
UNION ALL
SELECT id, 'G5', DATE '2025-06-30' - CAST(id % 7 AS INTEGER) FROM range(1, 91, 3) AS ids (id);
