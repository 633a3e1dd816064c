-- The size of the rating matrix, without its empty rows and columns. One row.
SELECT
    (SELECT count(*) FROM ratings) AS rating_count,
    (SELECT count(*) FROM users WHERE users.ratings > 0) AS user_count,
    (SELECT count(*) FROM items WHERE items.ratings > 0) AS item_count
