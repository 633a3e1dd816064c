-- Queries that convert the file $path to a table with one row for each user and item.
-- cfsql does not run them: the error for such a file shows the query.

-- name: adjacency
-- Each line has a user and then their items.
SELECT cells[1] AS user_id, unnest(cells[2:]) AS item_id
FROM (
    SELECT split(trim(line, $delimiter), $delimiter) AS cells
    FROM read_csv($path, sep = '', quote = '', header = FALSE, skip = $skip) AS lines(line)
)

-- name: baskets
-- Each line has the items of one basket.
SELECT row_number() OVER () AS user_id, unnest(split(rtrim(line, $delimiter), $delimiter)) AS item_id
FROM read_csv($path, sep = '', quote = '', header = FALSE, skip = $skip) AS lines(line)

-- name: blocks
-- Each item's ratings follow a line such as "17:", as in the Netflix Prize data.
SELECT
    user_id,
    last(if(suffix(user_id, ':'), user_id[:-2], NULL) IGNORE NULLS)
        OVER (ROWS UNBOUNDED PRECEDING) AS item_id,
    rating,
    date
FROM read_csv($path, header = FALSE, all_varchar = TRUE, null_padding = TRUE, sep = ',')
    AS lines(user_id, rating, date)
QUALIFY NOT suffix(user_id, ':')

-- name: matrix_market
-- Matrix Market coordinates. The first line after the comments has the size of the matrix.
SELECT cells[1] AS user_id, cells[2] AS item_id, coalesce(cells[3], '1') AS value
FROM (
    SELECT regexp_extract_all(line, '\S+') AS cells
    FROM read_csv($path, sep = '', quote = '', header = FALSE) AS lines(line)
    WHERE line[1] <> '%'
    OFFSET 1
)
