-- The cells, with a rating_value wherever rating_text is a number or a vote.
-- One row for each row of the source.
SELECT * REPLACE (
    CASE
        WHEN rating_text IS NULL THEN rating_value
        WHEN lower(replace(rating_text, '_', ' ')) IN $true_texts THEN 1
        WHEN lower(replace(rating_text, '_', ' ')) IN $false_texts THEN 0
        ELSE parse_number(rating_text, $decimal_mark)
    END AS rating_value
)
FROM cells
