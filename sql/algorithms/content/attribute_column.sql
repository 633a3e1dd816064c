-- Prepares one column of --items or --users for tokenizers.sql or number_terms.sql.

-- name: cells
-- One row for each value that is not NULL: its first 1,000 characters, in lower case, without
-- accents or URLs.
SELECT
    attribute.idx,
    regexp_replace(
        strip_accents(lower(left(CAST(attribute.value AS VARCHAR), 1000))), 'https?://\S+', '', 'g'
    ) AS text
FROM attribute
WHERE attribute.value IS NOT NULL

-- name: classification
-- One row, which selects the tokenizer.
--   is_flag:  every value is 0 or 1, false or true
--   is_prose: the cells are not a|b lists, and their phrases are long or mostly distinct
WITH cell_statistics AS (
    SELECT
        bool_and(regexp_full_match(cells.text, '[01](\.0*)?|false|true')) AS is_flag,
        countif(contains(cells.text, '|')) >= count(*) / 10 AS is_list
    FROM cells
),

phrases AS (
    SELECT trim(unnest(regexp_split_to_array(cells.text, '[|,;]'))) AS phrase FROM cells
),

phrase_statistics AS (
    SELECT
        countif(contains(phrases.phrase, ' ')) >= count(*) / 10 AS has_spaces,
        count(DISTINCT phrases.phrase) > count(*) / 2 AS are_mostly_distinct,
        avg(len(string_split(phrases.phrase, ' '))) > 3 AS are_long
    FROM phrases
)

SELECT
    cell_statistics.is_flag,
    NOT cell_statistics.is_list AND phrase_statistics.has_spaces
    AND (phrase_statistics.are_mostly_distinct OR phrase_statistics.are_long) AS is_prose
FROM cell_statistics
CROSS JOIN phrase_statistics
