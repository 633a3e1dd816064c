-- Statistics of the sampled values. One row for each column that has a value.
WITH counted AS (
    SELECT
        column_index,
        cell,
        lower(replace(cell, '_', ' ')) AS word,
        try_cast(replace(cell, ',', '.') AS DOUBLE) AS number,
        count(*) AS n,
        min(position) AS first_position
    FROM sampled_cells
    GROUP BY column_index, cell
)

SELECT
    column_index,
    sum(n) AS value_count,
    count(*) AS distinct_count,
    first(cell ORDER BY n DESC, cell ASC) AS top_value,
    max(n) AS top_value_count,
    coalesce(max(n, 2)[2], 0) AS second_value_count,
    map(
        arg_min(cell, first_position, $example_count), arg_min(n, first_position, $example_count)
    ) AS examples,
    -- Fractions of the non-blank cells.
    weighted_avg(CAST(regexp_full_match(cell, $number_pattern) AS INTEGER), n) AS number_fraction,
    weighted_avg(CAST(number % 1 <> 0 IS TRUE AS INTEGER), n) AS non_integer_fraction,
    weighted_avg(CAST(
        regexp_matches(word, $date_pattern) OR try_strptime(cell, $date_format) IS NOT NULL AS INTEGER
    ), n) AS date_fraction,
    weighted_avg(CAST(word IN $votes AS INTEGER), n) AS vote_fraction,
    weighted_avg(CAST(word IN $dislikes AS INTEGER), n) AS dislike_fraction,
    weighted_avg(CAST(word IN $flags OR number IN (-1, 0, 1) IS TRUE AS INTEGER), n) AS flag_fraction,
    -- The range of the numbers, without outliers.
    coalesce(quantile_disc(number, 0.1), 0) AS low,
    coalesce(quantile_disc(number, 0.9), 0) AS high
FROM counted
GROUP BY column_index
